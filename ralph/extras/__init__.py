"""The sandbox, the launcher and GitHub. A vendored copy may delete this folder, and then refuses their options.

loop/wrappers.py is the only way in to `sandbox` and `launcher`, and commands/issues_and_pr.py the only one to `github`.
"""
