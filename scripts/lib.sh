# shellcheck shell=bash
# Shared by the scripts, which run from the top of the checkout.

TARGET=${CARGO_TARGET_DIR:-$PWD/target}

say() { printf '\n== %s\n' "$*" >&2; }

die() {
    echo "$*" >&2
    exit 1
}

as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi; }

# Installs those of the Debian packages that are missing.
need_packages() {
    local missing=() package
    command -v apt-get >/dev/null || die "This needs the equivalents of these Debian packages: $*"
    for package; do
        dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || missing+=("$package")
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    say "Installing ${missing[*]} with apt-get"
    as_root apt-get update -qq || echo "Going on with the package lists as they are" >&2
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# need COMMAND DEBIAN_PACKAGE [HOMEBREW_FORMULA]
need() {
    if command -v "$1" >/dev/null; then
        return
    elif command -v brew >/dev/null; then
        say "Installing ${3:-$2} with Homebrew"
        brew install "${3:-$2}"
    else
        need_packages "$2"
    fi
}

# use_python NAME REQUIREMENTS: puts a virtual environment with them first on the PATH.
use_python() {
    need python3 python3
    python3 -c 'import ensurepip' 2>/dev/null || need_packages python3-venv
    [ -x "$TARGET/$1/bin/pip" ] || python3 -m venv "$TARGET/$1"
    PATH=$TARGET/$1/bin:$PATH
    pip install --quiet -r "$2"
}

# conda_program COMMAND [FOLDER PACKAGE]: prints its path, after installing it from conda-forge if it is missing.
conda_program() {
    local home=$TARGET/conda/${2:-$1}
    if [ ! -x "$home/bin/$1" ] && command -v micromamba >/dev/null; then
        say "Installing ${2:-$1} with micromamba"
        micromamba create --quiet --yes --prefix "$home" --channel conda-forge "${3:-$1}" >&2
    fi
    PATH=$home/bin:$PATH command -v "$1" || die "This needs ${3:-$1}. Install it, or micromamba, which then fetches it."
}

# Finds or installs PostgreSQL's programs, and names their folder in POSTGRES_BIN.
need_postgres() {
    [ -z "${POSTGRES_BIN:-}" ] || return 0
    compgen -G '/usr/lib/postgresql/*/bin/postgres' >/dev/null || need_packages postgresql
    POSTGRES_BIN=$(printf '%s\n' /usr/lib/postgresql/*/bin | sort -V | tail -n 1)
    export POSTGRES_BIN
    need pgrep procps
}

# wait_until COMMAND...
wait_until() {
    local deadline=$((SECONDS + 120))
    until "$@" >/dev/null 2>&1; do
        [ $SECONDS -lt $deadline ] || die "Gave up waiting for: $*"
        sleep 0.3
    done
}

free_port() { python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])'; }

is_ready() { curl -fsS --max-time 5 "http://127.0.0.1:$1/readyz"; }

# issue PORT: prints a new token.
issue() { curl -fsS --max-time 10 -X POST "http://127.0.0.1:$1/tokens" | cut -d '"' -f 4; }

# consumes PORT TOKEN ATTEMPT STATUS: fails unless the reply has that status.
consumes() {
    local status
    status=$(curl -sS --max-time 10 -o /dev/null -w '%{http_code}' "http://127.0.0.1:$1/tokens/consume" \
        -H 'Content-Type: application/json' -d "{\"token\":\"$2\",\"attempt\":\"the-attempt-$3\"}")
    echo "consume by $3: $status, and $4 is right"
    [ "$status" = "$4" ]
}

# To install the four clients, and to build programs on them.
need_client_tools() {
    need go golang-go
    need node nodejs
    need npm npm
    need javac default-jdk-headless
    need mvn maven
    need_packages libjackson2-databind-java
    [ -n "${MAVEN_ONLINE:-}" ] || need_packages libsurefire-java libmaven-{compiler,install,jar,resources}-plugin-java
}
