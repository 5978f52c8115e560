#!/bin/sh
# An agent in a slot finds this as `git`. All work trees of a repository share one stash, so its `git stash pop` could
# take the user's entry, or another agent's.

git=@GIT@ git_folder=@GIT_FOLDER@
[ -x "$git" ] || git=$(PATH=${PATH#*"${0%/*}":}; command -v git) # on the other side of a launcher
folder=. previous= is_stash=
for word; do
    case $previous/$word in
        -C/*) folder=$word ;;
        -c/* | */-*) ;;
        */stash) is_stash=yes; break ;;
        *) break ;;
    esac
    previous=$word
done

case "$is_stash $*" in
    yes*" stash list"* | yes*" stash show"* | yes*" stash create"*) ;;
    yes*)
        if [ "$("$git" -C "$folder" rev-parse --absolute-git-dir 2>/dev/null)" = "$git_folder" ]; then
            echo "git stash is off here, since others share the stash. Use git diff and git apply -R instead." >&2
            exit 1
        fi
        ;;
esac
exec "$git" "$@"
