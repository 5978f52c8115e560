"""Issues in, and a pull request out, through `gh`."""
