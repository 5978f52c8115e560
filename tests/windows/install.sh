#!/bin/sh
# Installs Wine, and puts Windows builds of Python, Node, git and sh into .windows/. Needs Debian, root and micromamba.
set -eu
mkdir -p .windows && cd .windows

packages="wine wine64 gcc-mingw-w64-x86-64-win32 libz-mingw-w64-dev dpkg-dev make iproute2"
if ! dpkg --status $packages >/dev/null 2>&1; then
    apt-get update --quiet=2
    DEBIAN_FRONTEND=noninteractive apt-get install --quiet=2 --yes --no-install-recommends $packages
fi

fetch() {
    prefix=$PWD/$1 && shift
    CONDA_OVERRIDE_WIN=10 micromamba create --quiet --yes --platform win-64 --channel conda-forge --prefix "$prefix" "$@"
    rm -rf "$prefix/lib" # Wine would take it for Lib
}
[ -e python/python.exe ] || fetch python python=3.12
rm -f python/DLLs/_wmi.pyd # it crashes Wine 8, and Python does without
[ -e oldest-python/python.exe ] || fetch oldest-python python=3.9
[ -e node/node.exe ] || fetch node nodejs
[ -e msys/Library/usr/bin/sh.exe ] || fetch msys m2-bash

# pip goes by this machine for what a package needs only on Windows, so those are named.
if [ ! -e python/Lib/site-packages/mcp ]; then
    python3 -m pip install --quiet --no-warn-conflicts --platform win_amd64 --python-version 3.12 --only-binary :all: \
        --target python/Lib/site-packages pytest pytest-xdist colorama 'mcp>=2.3,<3' pywin32
fi

# Git for Windows is not among the packages, so Debian's source is built for it, and laid out as that one is.
if [ ! -e Git/mingw64/bin/git.exe ]; then
    rm -rf source && mkdir -p source/lists/partial Git/mingw64/bin Git/mingw64/share/git-core/templates
    cd source
    sed 's/^Types:.*/Types: deb-src/' /etc/apt/sources.list.d/debian.sources >debian.sources
    apt="apt-get --quiet=2 -o Dir::Etc::SourceParts=$PWD -o Dir::Etc::SourceList=- -o Dir::State::Lists=$PWD/lists -o Dir::Cache=$PWD"
    $apt update && $apt source git
    cd git-*/
    # Windows ignores the letter case of headers' names, and this file system does not.
    sed -i -E 's/#include <(NTSecAPI|Psapi|tlHelp32)\.h>/\L&/' wrapper.c compat/win32/*.c
    target=x86_64-w64-mingw32
    without=$(printf 'NO_%s=yes ' OPENSSL CURL EXPAT GETTEXT ICONV)
    make --silent --jobs "$(nproc)" git.exe uname_S=MINGW uname_R=3 MSYSTEM=MINGW64 $without \
        CC=$target-gcc AR=$target-ar RC="$target-windres -O coff" CFLAGS=-O0 LDFLAGS='-static -s' \
        USE_LIBPCRE= USE_NED_ALLOCATOR= HAVE_LIBCHARSET_H=
    cp git.exe ../../Git/mingw64/bin
    cd ../.. && rm -rf source
fi
mkdir -p Git/usr Git/etc Git/tmp && cp -R -u msys/Library/usr/bin Git/usr
echo 'none / cygdrive binary,posix=0,noacl,user 0 0' >Git/etc/fstab

# Programs in Rust, such as the MCP SDK's pydantic, need this library of Windows 10, which Wine 8 lacks.
if [ ! -e python/bcryptprimitives.dll ]; then
    x86_64-w64-mingw32-gcc -shared -x c - -o python/bcryptprimitives.dll <<'END'
#include <windows.h>
#include <ntsecapi.h>
BOOL WINAPI ProcessPrng(PBYTE buffer, SIZE_T size) { return RtlGenRandom(buffer, size); }
END
fi
