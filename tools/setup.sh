# shellcheck shell=bash
# Sourced by the scripts beside it: installs what is missing and builds weir.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
WEIR_BUILD=$(realpath -m "${WEIR_BUILD:-$ROOT/build}")
SANITIZED_BUILD=$WEIR_BUILD/sanitized
export UBSAN_OPTIONS=print_stacktrace=1
export WEIR_BUILD PYTHONDONTWRITEBYTECODE=1
# Debian's own programs come first: its Python modules belong to /usr/bin/python3.
export PATH=/usr/sbin:/usr/bin:/sbin:/bin:$PATH

# What it takes to build weir and to put hosts around it.
BASE_PACKAGES=(
    gcc libc6-dev meson ninja-build pkg-config
    libdpdk-dev libcmocka-dev libevent-dev libjansson-dev libmnl-dev libnuma-dev libpcap-dev
    libarchive-dev libc-ares-dev libfixbuf-dev libglib2.0-dev
    libncurses-dev libssl-dev libsystemd-dev libunistring-dev libyaml-dev
    python3 iproute2 ethtool curl nginx
)

# shellcheck disable=SC2034
SANITIZER_PACKAGES=(clang libclang-rt-14-dev llvm)

die() {
    echo "$0: $*" >&2
    exit 1
}

need_root() {
    ((EUID == 0)) || die "$1 needs root: run it with sudo"
}

is_installed() {
    [[ $(dpkg-query -W -f '${db:Status-Status}\n' "$1" 2>/dev/null) =~ (^|$'\n')installed ]]
}

# The lab starts its own servers, so none that apt brings may start, now or at the next boot.
apt_install_without_services() (
    local policy=/usr/sbin/policy-rc.d scripts_before script
    if [[ ! -e $policy ]]; then
        trap 'rm -f /usr/sbin/policy-rc.d' EXIT
        printf '#!/bin/sh\nexit 101\n' >"$policy"
        chmod +x "$policy"
    fi
    scripts_before=" $(echo /etc/init.d/*) "
    export DEBIAN_FRONTEND=noninteractive
    apt-get -qq update
    apt-get -qq -o DPkg::Lock::Timeout=120 install --no-install-recommends "$@" >/dev/null
    for script in /etc/init.d/{bird,haproxy,iperf3,iwpmd,keepalived,nfdump,nginx,prometheus,vsftpd}; do
        # Some come disabled already, and update-rc.d fails on those.
        if [[ $scripts_before != *" $script "* ]] &&
            compgen -G "/etc/rc?.d/S??${script##*/}" >/dev/null; then
            update-rc.d "${script##*/}" disable
        fi
    done
)

# Installs the base packages and those named.
install_packages() {
    command -v dpkg-query >/dev/null || die "this script needs Debian 12 or a system like it"
    local package missing=()
    for package in "${BASE_PACKAGES[@]}" "$@"; do
        is_installed "$package" || missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    need_root "installing ${missing[*]}"
    echo "Installing ${missing[*]}"
    apt_install_without_services "${missing[@]}"
}

# Under sudo, what lands in the build directory should still belong to the checkout's owner.
as_owner() {
    if ((EUID == 0)) && [[ ${SUDO_UID:-0} != 0 && $(stat -c %u "$ROOT") == "$SUDO_UID" ]]; then
        runuser -u "$SUDO_USER" -- env "PATH=$PATH" "$@"
    else
        "$@"
    fi
}

# Sets a build directory up with those meson options, unless it already is.
configure() {
    [[ -e $1/build.ninja ]] ||
        as_owner env "CPPFLAGS=${CPPFLAGS:-} -include ${ROOT@Q}/tests/unused_intrinsics.h" \
            meson setup "$1" "$ROOT" "${@:2}"
}

# Builds the named targets, or all. meson.build makes warnings errors.
# shellcheck disable=SC2120
build() {
    configure "$WEIR_BUILD" && as_owner ninja -C "$WEIR_BUILD" "$@"
}

# Builds the named targets with clang, under ASan and UBSan and instrumented for libFuzzer.
build_sanitized() {
    if [[ ! -e $SANITIZED_BUILD/build.ninja ]]; then
        as_owner env "CC=$(command -v ccache) clang" meson setup "$SANITIZED_BUILD" "$ROOT" \
            -Dsanitized=true -Doptimization=1 -Ddebug=false -Db_lundef=false -Dman=disabled || return
    fi
    as_owner ninja -C "$SANITIZED_BUILD" -j "$(nproc)" "$@"
}
