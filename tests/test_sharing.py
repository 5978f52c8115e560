"""The promise that no work is lost, as a property. `make soak` tries many more seeds."""

import pytest
import sharing


@pytest.mark.parametrize(("seed", "mode"), list(enumerate(sharing.MODES)))
def test_nothing_of_the_users_is_lost_and_every_task_lands_once(tmp_path, seed, mode):
    sharing.play(tmp_path, seed, mode)
