"""Runs the tests of `world/` in a network of their own, which has no way out."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

KINDS = ["bubblewrap", "bubblewrap-2", "landlock", "landlock-2"]
ISOLATED = ["unshare", "--map-root-user", "--net", "--mount"]
# 93.184.216.0/24 stands for the internet, 198.18.0.0/15 for a fake-IP proxy, and the rest for what lies near.
SET_UP = """
set -e
ip link set lo up
ip link add lan0 type veth peer name lan1
ip address add 10.9.0.1/24 dev lan0
ip address add 93.184.217.1/32 dev lan0
for link in lan0 lan1; do
    ip link set $link addrgenmode none  # an address that turns up a second later makes Chromium drop its requests
    ip link set $link up
done
for range in 93.184.216.0/24 198.18.0.0/15 192.168.7.0/24 169.254.7.0/24 100.64.7.0/24; do
    ip route add local $range dev lo src 10.9.0.1
done
echo 'nameserver 192.168.7.53' > "$0/resolv.conf"
mount --bind "$0/resolv.conf" /etc/resolv.conf
exec "$@"
"""


def test_in_a_network_of_its_own(kind, sandbox, tmp_path):
    if not shutil.which("ip") or subprocess.run([*ISOLATED, "true"]).returncode:
        pytest.skip("needs ip, and user namespaces")
    world = map(str, sorted((Path(__file__).parent / "world").glob("check_*.py")))
    env = {"PATH": os.environ["PATH"], "SANDBOX_KIND": kind}
    command = [*ISOLATED, "sh", "-c", SET_UP, tmp_path, sys.executable, "-m", "pytest", "-q", "--tb=short", *world]
    ran = subprocess.run([*command, f"--basetemp={tmp_path}/t"], env=env, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout + ran.stderr
