# Sets $python to an interpreter that is new enough: that of the environment, once there is one.
python="$bin/../.venv/bin/python"
if [ ! -x "$python" ] || [ ! -f "$bin/../.venv/spacebox-stamp" ]; then
    python=
    # First one that can serve. Any other will do for a client.
    for calls in 'os.memfd_create, os.pidfd_open' pass; do
        for candidate in python3 /usr/bin/python3 python3.14 python3.13 python3.12 python3.11; do
            if "$candidate" -c "import os, sys; $calls; sys.exit(sys.version_info < (3, 11))" 2>/dev/null; then
                python=$candidate
                break 2
            fi
        done
    done
    if [ -z "$python" ]; then
        echo "spacebox: Python 3.11 or later is needed, and none is on PATH. Install it and try again" >&2
        exit 1
    fi
fi
