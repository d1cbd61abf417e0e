"""What /proc shows of a running job, under a made-up root."""
from gpu_node import write

FIRST_PID = 4242
NCCL = "/usr/lib/x86_64-linux-gnu/libnccl.so.2.28.9"


def set_cpu_time(root, pid, ticks):
    path = root / f"proc/{pid}/stat"
    fields = path.read_text().split(" ")
    # The name in brackets takes three.
    write(root, path, " ".join([*fields[:15], str(ticks), *fields[16:]]).strip())


def add_process(root, pid, *, parent=1, env=(), libraries=(NCCL,), files=("/dev/nvidia-uvm",),
                cpus="0-15", memlock="unlimited"):
    folder = root / f"proc/{pid}"
    write(root, folder / "stat", f"{pid} (py (3) x) S {parent} 4000" + " 0" * 40)
    write(root, folder / "status", f"Uid:\t1000\nCapEff:\t0\nCpus_allowed_list:\t{cpus}")
    write(root, folder / "limits", f"Max locked memory {memlock} {memlock} bytes")
    write(root, folder / "cgroup", "0::/pod/main")
    write(root, folder / "maps", "".join(f"7f00-7f01 r-xp 0 08:01 7  {path}\n"
                                         for path in libraries))
    (folder / "environ").write_text("".join(f"{k}={v}\0" for k, v in dict(env).items()))
    (folder / "fd").mkdir()
    for number, target in enumerate(["/dev/null", *files]):
        (folder / f"fd/{number}").symlink_to(target)


def add_job(root, *, first=FIRST_PID, world=4, verbs=True, env=(), **options):
    """torchrun as a task of srun, two ranks from `first` on, and a data loader under each."""
    slurm = {"SLURM_JOB_ID": first, "SLURM_PROCID": 0, "SLURM_LOCALID": 0, "HOME": "/home/u"}
    add_process(root, first - 1, env=slurm)
    for rank in range(2):
        own = slurm | {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": world,
                       "LOCAL_WORLD_SIZE": 2, "MASTER_PORT": 29500} | dict(env)
        files = ["/dev/nvidia-uvm"] + [f"/dev/infiniband/uverbs{rank}"] * verbs
        for pid, parent in (first + rank, first - 1), (first + 10 + rank, first + rank):
            add_process(root, pid, parent=parent, env=own, files=files,
                        **{"cpus": f"{8 * rank}-{8 * rank + 7}"} | options)
