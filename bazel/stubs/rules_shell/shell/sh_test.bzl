"""Forwards to the rule built into Bazel."""

def sh_test(**attributes):
    native.sh_test(**attributes)
