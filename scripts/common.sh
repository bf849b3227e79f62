# shellcheck shell=bash
# Shared by the scripts beside this file.

checkout=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
tree_archive=$checkout/bazel-bin/packaging/tree.tar

# Prints the comment at the top of the running script.
usage() { sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0"; }

# Expects one argument, makes that folder, and sets $directory to its absolute path.
take_directory_argument() {
  case $#:${1:-} in
    1:-h | 1:--help) usage && exit ;;
    1:[!-]*) ;;
    *) usage >&2 && exit 2 ;;
  esac
  mkdir -p "$1"
  directory=$(realpath "$1")
  if [[ ! -w $directory ]]; then
    echo "$0: cannot write to $directory" >&2
    exit 1
  fi
}

# Builds the installed tree, and any other targets given.
# shellcheck disable=SC2120
build_tree() { (cd "$checkout" && scripts/bazel build --show_result=0 //packaging:tree "$@"); }

# Files are replaced, not written over, so programs that have the old ones loaded keep running.
unpack_tree() {
  tar --extract --touch --no-same-owner --no-overwrite-dir --keep-directory-symlink \
    --directory="$1" <"$tree_archive"
}
