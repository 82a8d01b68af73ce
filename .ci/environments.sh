# What the stages of .ci/run need, all made under $work. `need NAME` runs the function NAME once.

NEWEST_PYTHON=3.15 # that Numba has wheels for
OTHER_PYTHON=3.12  # on Windows and arm64

# For the tests that run on other platforms and Pythons, where JAX, PyTorch and Dask are left out.
TEST_LIBRARIES=(hypothesis mpmath pymittagleffler pytest pytest-xdist scikit-learn)
MORE_LIBRARIES=(polars pyarrow statsmodels) # which the few tests on arm64 do without

dist=$work/source/dist
tools=$work/tools/bin
export UV_CACHE_DIR=$work/uv-cache WINEPREFIX=$work/wine WINEDEBUG=-all

# What is made says nothing unless it fails. The lock makes a stage wait for what is being made ahead.
need() {
    local name
    for name; do
        (
            flock 9
            if [[ ! -e $work/$name.status ]]; then
                set +e
                (set -e; "$name") >"$work/$name.log" 2>&1 9>&-
                echo $? >"$work/$name.status"
            fi
            [[ $(<"$work/$name.status") == 0 ]] || { cat "$work/$name.log" >&2; exit 1; }
        ) 9>"$work/$name.lock"
    done
}

# Installing, building and mypy leave a core idle. A failure here is reported by the stage that needs it.
prepare_ahead() {
    set -m # a process group of its own
    {
        renice -n 5 -p "$BASHPID"
        need sanitized_build wheels lowest_environment newest_environment windows_environment arm64_environment
    } >/dev/null 2>&1 </dev/null &
    ahead=$!
    set +m
}

clean_up() {
    [[ -z ${ahead-} ]] || kill -- "-$ahead" 2>/dev/null || true
    [[ ! -d $WINEPREFIX ]] || wineserver --kill || true
    [[ -n ${CI_FOLDER-} ]] || rm -rf "$work"
}

test_environment() {
    make -C "$root" .venv/test.installed
}

installers() {
    python3 -m venv "$work/tools"
    "$tools/pip" install --no-compile uv auditwheel
}

# conda_python FOLDER PLATFORM PACKAGE...
conda_python() {
    micromamba create --yes --quiet --prefix "$1" --platform "$2" --override-channels --channel conda-forge "${@:3}"
}

# install_for PLATFORM SITE_PACKAGES REQUIREMENT...
install_for() {
    "$tools/uv" pip install --python "$tools/python" --python-platform "$1" --python-version "$OTHER_PYTHON" \
        --target "$2" --only-binary :all: "${@:3}"
}

wheels() {
    need installers
    git clone --quiet "$root" "$work/source"
    make -C "$work/source" wheels PLATFORMS="manylinux_2_28_x86_64 win_amd64 manylinux_2_28_aarch64"
}

sanitized_build() {
    need installers
    local sanitize="-fsanitize=address,undefined -fno-sanitize-recover=all"
    git clone --quiet "$root" "$work/sanitized-source"
    CC=gcc CFLAGS="-O1 -g1 $sanitize" CPPFLAGS= LDFLAGS=$sanitize \
        "$tools/pip" install --no-deps --no-compile --target "$work/sanitized" "$work/sanitized-source"
}

# The tests without the packages' source, so that they import what is installed.
suite() {
    mkdir "$work/suite"
    git -C "$root" archive HEAD tests bench docs examples conftest.py pyproject.toml | tar -x -C "$work/suite"
    cp "$root/.ci/workloads.py" "$work/suite"
    ln -s "$root/../shared" "$work/shared" # see `reference` in tests/conftest.py
}

linux_results() {
    need test_environment suite
    cd "$work/suite"
    "$bin/python" -m workloads save "$work/linux.npz"
}

lowest_environment() {
    need installers
    local bounds=$work/lowest.txt
    grep -oE '"[a-z0-9-]+(\[[a-z]+\])?>=[0-9.]+"' "$root/pyproject.toml" | sed -E 's/"|\[.*\]//g; s/>=/==/' >"$bounds"
    git clone --quiet "$root" "$work/lowest-source"
    "$tools/uv" venv --python "$tools/python" "$work/lowest"
    "$tools/uv" pip install --python "$work/lowest" --constraints "$bounds" --build-constraints "$bounds" \
        "$work/lowest-source[test]"
}

newest_environment() {
    need wheels
    conda_python "$work/newest" linux-64 "python=$NEWEST_PYTHON"
    "$tools/uv" pip install --python "$work/newest/bin/python" --only-binary :all: "$dist"/*manylinux*x86_64.whl \
        "${TEST_LIBRARIES[@]}" "${MORE_LIBRARIES[@]}"
}

windows_environment() {
    need wheels
    local python=$work/windows
    conda_python "$python" win-64 "python=$OTHER_PYTHON"
    install_for x86_64-pc-windows-msvc "$python/Lib/site-packages" "$dist"/*win_amd64.whl \
        "${TEST_LIBRARIES[@]}" "${MORE_LIBRARIES[@]}"
    wine winecfg -v win10
    # Two things that Wine 8 cannot serve.
    rm "$python/DLLs/_wmi.pyd"
    "$work/source/build/tools/bin/python" -m ziglang cc -target x86_64-windows-gnu -shared -s \
        -o "$python/bcryptprimitives.dll" "$root/.ci/wine_random.c" -ladvapi32
}

# With Microsoft's C library in place of Wine's, and Windows' own cache folder. Wine needs pipes for output.
windows_python() {
    env -u DOSEKIT_CACHE WINEDLLOVERRIDES=ucrtbase=n,b wine "$work/windows/python.exe" "$@" </dev/null 2>&1 | cat
}

arm64_environment() {
    need wheels
    conda_python "$work/arm64" linux-aarch64 "python=$OTHER_PYTHON" libstdcxx
    install_for aarch64-manylinux_2_34 "$work/arm64/lib/python$OTHER_PYTHON/site-packages" "$dist"/*aarch64.whl \
        "${TEST_LIBRARIES[@]}"
}

# The default CPU has pointer authentication and scalable vectors, which are very slow to emulate.
arm64_python() {
    qemu-aarch64-static -cpu neoverse-n1 -L /usr/aarch64-linux-gnu "$work/arm64/bin/python" "$@"
}
