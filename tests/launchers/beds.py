"""A real Slurm, rootless podman and sshd. `use` makes one reachable from a project, and returns the launcher."""

import os
import shlex
import shutil
import socket
import subprocess

from harness import NOBODY, ROOT, wait_for


def shell(script, **arguments):
    done = subprocess.run(["sh", "-ec", script], capture_output=True, text=True, **arguments)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class Bed:
    def __init__(self, folder):
        self.folder = folder
        self._servers = {}

    def _serve(self, name, script):
        """Each server has process ids of its own, so that ending it is like switching off its machine."""
        with open(self.folder / f"{name}.log", "ab") as log:
            argv = ["unshare", "--pid", "--fork", "--mount-proc", "--kill-child", "sh", "-ec", f"{script}; exit"]
            self._servers[name] = subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def switch_off(self, name):
        server = self._servers.pop(name)
        server.kill()
        server.wait()

    def close(self):
        for name in list(self._servers):
            self.switch_off(name)


class Slurm(Bed):
    NODES = ("n1", "n2")

    def __init__(self, folder):
        super().__init__(folder)
        self._conf = folder / "slurm.conf"
        settings = {
            "ClusterName": "ralph",
            "SlurmctldHost": f"{socket.gethostname().partition('.')[0]}(127.0.0.1)",
            "SlurmUser": "root",
            "AuthInfo": f"socket={folder}/munge",
            "StateSaveLocation": folder / "state",
            "SlurmctldPidFile": folder / "controller.pid",
            "SlurmdSpoolDir": folder / "%n",
            "SlurmdPidFile": folder / "%n.pid",
            "SlurmdParameters": "config_overrides",
            "SlurmdTimeout": 10,
            "ReturnToService": 2,
            "ProctrackType": "proctrack/linuxproc",
            "SelectType": "select/cons_tres",
            "SelectTypeParameters": "CR_CPU",
            "MailProg": "/bin/true",
        }
        lines = [f"{name}={value}" for name, value in settings.items()]
        lines += [
            f"NodeName={name} NodeAddr=127.0.0.1 Port={port} CPUs=2" for port, name in enumerate(self.NODES, 6820)
        ]
        self._conf.write_text("\n".join([*lines, "PartitionName=all Nodes=ALL Default=YES", ""]))
        # Slurm looks up no address on a machine that has only loopback.
        shell("ip link add slurm type veth; ip address add 10.91.0.1/24 dev slurm; ip link set slurm up")
        shell(f"mkdir state {' '.join(self.NODES)}; mungekey --keyfile key", cwd=folder)
        files = " ".join(f"--{kind}-file {folder}/munge.{kind}" for kind in ("pid", "seed"))
        self._serve("munge", f"munged --foreground --force --key-file {folder}/key --socket {folder}/munge {files}")
        wait_for((folder / "munge").exists)
        self._serve("controller", f"slurmctld -D -f {self._conf}")

    def use(self, project):
        for name in set(self.NODES).difference(self._servers):
            self._serve(name, f"slurmd -D -c -N {name} -f {self._conf}")
        wait_for(lambda: self.ask("sinfo --noheader --format '%D %t'") == "2 idle", 120)
        (project.bin / "srun").symlink_to(shutil.which("srun"))
        project.env["SLURM_CONF"] = str(self._conf)
        return "srun -u"

    def ask(self, command):
        return shell(f"{command} || true", env={**os.environ, "SLURM_CONF": str(self._conf)}).strip()


class Ssh(Bed):
    def __init__(self, folder):
        super().__init__(folder)
        address = "10.92.0.2"
        shell(
            f"""ip netns add far; ip link add near type veth peer name far netns far
            ip address add 10.92.0.1/24 dev near; ip link set near up
            ip -n far address add {address}/24 dev far; ip -n far link set far up
            mkdir home /run/sshd; for key in host user; do ssh-keygen -q -t ed25519 -N '' -f $key; done
            echo "{address} $(cat host.pub)" > known""",
            cwd=folder,
        )
        (folder / "server").write_text(
            f"ListenAddress {address}\nHostKey {folder}/host\nAuthorizedKeysFile {folder}/user.pub\n"
            "AuthenticationMethods publickey\nStrictModes no\nUsePAM yes\nPidFile none\n"
        )
        (folder / "client").write_text(
            f"Host far\nHostName {address}\nIdentityFile {folder}/user\nIdentitiesOnly yes\n"
            f"UserKnownHostsFile {folder}/known\nBatchMode yes\n"
        )
        sshd = f"ip netns exec far {shutil.which('sshd')} -D -e -f {folder}/server"
        self._serve("sshd", f"mount --bind {folder}/home ~root; {sshd}")  # a login must not get root's real home
        self._ssh = [shutil.which("ssh"), "-F", str(folder / "client")]
        wait_for(lambda: not subprocess.run([*self._ssh, "far", "true"], capture_output=True).returncode)

    def use(self, project):
        project.program("ssh", f'exec {shlex.join(self._ssh)} "$@"')
        return f"ssh far env OUT={project.out}"


# The image stands in for node:22, and its npm installs a scripted agent in the place of Claude Code.
NPM = r"""#!/bin/sh
cat > /usr/local/bin/claude <<'END'
#!/bin/sh
[ "$1" != --version ] || exec echo 9.0.0
[ "$ANTHROPIC_API_KEY" = dummy ] && touch "$HOME/.claude.json" || exit 1
echo "$container $(id -u)" > "$RALPH_TASK_ID.txt"
echo '{"type": "result", "structured_output": {"status": "completed", "summary": "Done."}}'
END
chmod +x /usr/local/bin/claude
"""
CONTAINERS_CONF = """[containers]
netns = "host"
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "none"
"""


class Podman(Bed):
    IMAGE = "docker.io/library/node:22"

    def __init__(self, folder):
        super().__init__(folder)
        (folder / "containers.conf").write_text(CONTAINERS_CONF)
        (folder / "ids").write_text("nobody:300000:65536\n")
        (folder / "usr/local/bin").mkdir(parents=True)
        (folder / "usr/local/bin/npm").write_text(NPM)
        self._podman = (
            f"HOME={folder} XDG_RUNTIME_DIR={folder}/run TMPDIR={folder} CONTAINERS_CONF={folder}/containers.conf "
            f"BUILDAH_RUNTIME=runc PATH={os.environ['PATH']} exec podman --log-level error"
        )
        shell(
            f"""mount --bind ids /etc/subuid; mount --bind ids /etc/subgid; mkdir run
            chmod +x usr/local/bin/npm; cp {ROOT}/.launchers/image.tar .; tar --append --file image.tar ./usr/local/bin/npm
            chown -R {NOBODY}:{NOBODY} .""",
            cwd=folder,
        )
        self.ask(f"import --change 'ENV PATH=/usr/local/bin:/usr/bin:/bin' image.tar {self.IMAGE}")

    def use(self, project):
        project.program("podman", f'{self._podman} "$@"')
        shared = ("{workspace}", "{slots}", project.out, project.top / "agent.sh")
        volumes = " ".join(f"-v {path}:{path}" for path in shared)
        return f"podman run --rm -i --init -e OUT {volumes} {self.IMAGE}"

    def ask(self, arguments):
        account = {"user": NOBODY, "group": NOBODY, "extra_groups": []}
        return shell(f"{self._podman} {arguments}", cwd=self.folder, **account).strip()
