"""Bazel 7's own packages declare these, and nothing here builds one."""

def bzl_library(name, **_attributes):
    native.filegroup(name = name)
