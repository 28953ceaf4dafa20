#!/bin/sh
# Installs fumehood into .venv; `setup.sh dev` adds the development tools. Silent and quick if they are there.
set -eu
cd "$(dirname "$0")/.."
exec 1>&2

fail() {
    printf '%s\n' "$@"
    exit 1
}

is_recent() {
    "$1" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null
}

# Prints the first Python 3.11+ that can import the module $1.
find_python() {
    for python in ${PYTHON:-python3 python3.14 python3.13 python3.12 python3.11 python}; do
        if is_recent "$python" && "$python" -c "import $1" 2>/dev/null; then
            echo "$python"
            return
        fi
    done
    return 1
}

# Installs the package $1 if that needs no password; else ends with the command to run.
apt_install() {
    command -v apt-get >/dev/null || fail "fumehood needs Python 3.11 or newer, with venv. Install it and try again."
    sudo=
    [ "$(id -u)" = 0 ] || sudo="sudo -n"
    $sudo true 2>/dev/null || fail "$1 is not installed. Run: sudo apt-get update; sudo apt-get install $1"
    echo "Installing the system package $1 with apt-get."
    apt="$sudo env DEBIAN_FRONTEND=noninteractive apt-get -y -oDPkg::Lock::Timeout=120"
    # One dead third-party repository fails the update, while the system's own lists arrive all the same.
    $apt -oAcquire::http::Timeout=15 -oAcquire::Retries=1 update >/dev/null 2>&1 || true
    quietly "apt-get could not install $1" $apt install --no-remove --no-install-recommends "$1"
}

# Runs a command, and shows the end of its output only if it fails.
quietly() {
    summary=$1
    shift
    log=$("$@" 2>&1 </dev/null) || fail "$summary:" "$(printf '%s\n' "$log" | tail -n 20)"
}

create_venv() {
    if ! find_python ensurepip >/dev/null; then
        if python=$(find_python sys); then
            apt_install "$("$python" -c 'import sys; print("python3.%d-venv" % sys.version_info[1])')"
        elif [ -n "${PYTHON:-}" ]; then
            fail "PYTHON=$PYTHON is not Python 3.11 or newer."
        elif command -v python3 >/dev/null; then
            apt_install python3.11-venv
        else
            apt_install python3-venv
        fi
    fi
    python=$(find_python ensurepip) || fail "fumehood needs Python 3.11 or newer. Name one: make setup PYTHON=..."
    echo "Creating .venv with $python."
    quietly "Cannot create .venv" "$python" -m venv --clear .venv
}

# .venv/installed holds a checksum of the files that were last installed from.
package_sum=$(cksum <pyproject.toml)
dev_sum=$(cat pyproject.toml requirements-dev.txt | cksum)
if [ "${1:-}" = dev ]; then
    wanted=$dev_sum
    what="fumehood and the development tools"
    set -- -r requirements-dev.txt
else
    wanted=$package_sum
    what=fumehood
    set --
fi

# A virtual environment holds absolute paths, so a checkout that has moved needs a new one.
if ! is_recent .venv/bin/python || ! grep -qsF "$(pwd -P)/.venv/" .venv/bin/pip; then
    create_venv
elif grep -qsxF -e "$wanted" -e "$dev_sum" .venv/installed; then
    exit 0
fi

echo "Installing $what into .venv."
rm -f .venv/installed
uv=$(grep -o 'uv>=[0-9.]*' pyproject.toml)
quietly "pip could not install uv" .venv/bin/python -m pip install --disable-pip-version-check "$uv"
PYTHONPATH=sandbox .venv/bin/python scripts/install.py -e . "$@" </dev/null || fail "uv could not install $what."
echo "$wanted" >.venv/installed
