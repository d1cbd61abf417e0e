"""Each platform's definition as a map, its own repair, and advice in its own words."""
import json
import os
import re
import shlex
import subprocess

import pytest
import yaml

from harness import vmdiag
from machines import (Gpu, Nic, columns, domain, each, flattened, guest_of, host, nccl_xml,
                      qemu_command, topo)
from platforms import (KUBEVIRT, cloud_hypervisor, cloud_hypervisor_info, flavor, flavor_table,
                       kubevirt_domain, nova_domain, proxmox)

GUEST = guest_of(host())
INSTANCES = json.dumps({"apiVersion": "v1", "kind": "List", "items": [{
    "apiVersion": "kubevirt.io/v1", "kind": "VirtualMachineInstance", "spec": {"domain": {
        "resources": {"requests": {"cpu": 32, "memory": "65536Mi"}},
        "devices": {"hostDevices": [{"name": "a", "deviceName": "b"}]}}}}]})


def read(tmp_path, text):
    result = topo(tmp_path, "--json", file=text).result
    assert len(result["inputs"]) == 1
    return result["evidence"]["machines"][0]["topo"]["domains"][0]


def addresses(tmp_path, text):
    return [device.get("guest_busid", "?") for device in read(tmp_path, text)["hostdevs"]]


def emit(tmp_path, kind, text, real=None):
    run = topo(tmp_path, "--emit", kind, host=real or host(), map=text)
    assert run.status < 2, run.err
    return run.out


def body(text):
    return "".join(line for line in text.splitlines(True) if not line.startswith("# "))


@pytest.mark.parametrize("platform, text, devices", [
    ("kubevirt", KUBEVIRT, 9), ("kubevirt", INSTANCES, 1),
    ("openstack", flavor(a="\U0001f680"), 12),
    ("openstack", flavor_table(flavor()), 12), ("proxmox", proxmox(GUEST), 12),
    ("cloud-hypervisor", cloud_hypervisor(GUEST), 12),
    ("cloud-hypervisor", cloud_hypervisor_info(GUEST), 12)], ids=range(7))
def test_a_definition_is_read(tmp_path, platform, text, devices):
    found = read(tmp_path, text)
    assert (found["platform"], found["vcpus"], found["memory_bytes"], len(found["hostdevs"])) == \
        (platform, 32, 64 << 30, devices)


@pytest.mark.parametrize("platform, text", [
    ("kubevirt", kubevirt_domain(GUEST)), ("openstack", nova_domain(GUEST)),
    ("openstack", qemu_command(GUEST) + "-smbios 'type=1,product=OpenStack Nova'"),
    ("proxmox", qemu_command(GUEST) + "-pidfile /var/run/qemu-server/100.pid"),
    ("proxmox", proxmox(GUEST)), ("cloud-hypervisor", cloud_hypervisor(GUEST))], ids=range(6))
def test_advice_is_the_platforms_own_and_its_commands_run(tmp_path, platform, text):
    run = topo(tmp_path, "--json", host=host(), map=text)
    assert run.result["topologies"][1]["platform"] == platform
    assert {"guest-topology-flat", "guest-numa-hidden", "hugepages-off"} <= set(run.alarms)
    fixes = [fix for finding in run.result["findings"] for fix in finding["fix"]]
    assert not any("memoryBacking" in fix["text"] for fix in fixes)
    commands = {fix["command"] for fix in fixes}
    assert {re.search(r"--emit (\S+)", command)[1] for command in commands} == {"nccl", platform}
    for command in commands:
        assert "Wrote" in vmdiag(*shlex.split(command)[1:], cwd=tmp_path).err


def test_a_definition_that_the_platform_writes_is_said_to_be_of_no_use(tmp_path):
    assert "OpenStack's, which will not use" in emit(tmp_path, "libvirt", nova_domain(GUEST))


def test_proxmox_numbers_its_buses(tmp_path):
    """The later ports lie in lower slots, and so get the first numbers."""
    assert addresses(tmp_path, proxmox(GUEST)) == \
        [f"0000:{bus:02x}:00.0" for bus in (9, 10, 11, 12, *range(1, 9))]
    legacy = "memory: 512\nhostpci0: 12:00;13:00.1\nhostpci2: host=22:00.0\nhostpci5: mapping=a\n"
    assert addresses(tmp_path, legacy) == \
        ["0000:00:10.0", "0000:00:10.1", "0000:00:1b.0", "0000:02:0e.0"]
    assert addresses(tmp_path, legacy + "machine: pc-q35-9.0,viommu=intel\n") == \
        ["0000:06:10.0", "0000:06:10.1", "0000:06:1b.0", "0000:08:0e.0"]
    shown = ("/usr/bin/kvm -id 100 -readconfig /usr/share/qemu-server/pve-q35-4.0.cfg -device "
             "vfio-pci,host=12:00.0,bus=ich9-pcie-port-2,addr=0x0 -device "
             "vfio-pci,host=13:00.0,bus=pci.0,addr=0x1b")
    assert addresses(tmp_path, shown) == ["0000:02:00.0", "0000:06:1b.0"]


def test_cloud_hypervisor_gives_slots_to_its_own_devices_first(tmp_path):
    def slots(text):
        return [int(address[8:10], 16) for address in addresses(tmp_path, text)]

    # The console, two disks, a NIC and the entropy source; then a disk and the entropy source.
    assert slots(cloud_hypervisor(GUEST)) == list(range(6, 18))
    assert slots(cloud_hypervisor_info(GUEST)) == [*range(3, 14), 31]
    assert addresses(tmp_path, "cloud-hypervisor --console off --device path=/a/0000:12:00.0 "
                     "path=/a/0000:13:00.0,pci_device_id=2 path=/a/0000:22:00.0,pci_segment=1") == \
        ["0000:00:03.0", "0000:00:02.0", "0001:00:01.0"]


def test_proxmox_gets_the_hosts_tree_and_keeps_the_rest(tmp_path):
    new = emit(tmp_path, "proxmox", proxmox(GUEST, "hostpci15: 0000:70:00.0\nargs: -no-hpet\n"))
    now, snapshot = body(new).split("\n\n")
    keys = dict(line.split(": ", 1) for line in now.splitlines()[1:])
    assert snapshot == "[before]\ncores: 2\nhostpci0: 0000:99:00.0\nmemory: 1024\n"
    assert [key for key in keys if key.startswith("hostpci")] == ["hostpci15"]
    assert keys["numa1"] == "cpus=16-31,hostnodes=1,memory=32768,policy=bind"
    assert [keys[key] for key in ("numa", "sockets", "cores", "hugepages", "affinity", "cpu")] == \
        ["1", "2", "16", "1024", "0-31", "cputype=x86-64-v3,flags=+pdpe1gb,phys-bits=host"]
    assert keys["args"].startswith("-no-hpet -fw_cfg") and keys["args"].count("rombar=0") == 12
    run = topo(tmp_path, "--json", host=host(), map="hookscript: local:snippets/pin\n" + new)
    assert (run.alarms, run.result["prediction"]["vm"]["ring"]["total"]) == ([], 96)
    assert body(emit(tmp_path, "proxmox", new)).count("-device") == keys["args"].count("-device")


def test_a_proxmox_address_without_a_function_is_every_port(tmp_path):
    real = host(nodes=1, switches=1)
    real[0].children[0].children.append(Nic("0000:18:00.1", "mlx5_9", 0x99 << 56))
    old = "machine: q35\nmemory: 4096\nhostpci0: 12:00,pcie=1\nhostpci1: 18:00,pcie=1\n"
    assert re.findall(r"host=(?:0000:)?(\S+?),", emit(tmp_path, "proxmox", old, real)) == \
        ["12:00.0", "18:00.0", "18:00.1"]


@pytest.mark.parametrize("old", [cloud_hypervisor(GUEST), cloud_hypervisor_info(GUEST),
                                 domain(GUEST)], ids=["command", "json", "libvirt"])
def test_cloud_hypervisor_gets_cells_and_the_file_does_the_rest(tmp_path, old):
    new = emit(tmp_path, "cloud-hypervisor", old)
    assert addresses(tmp_path, new)[3:5] == ["0001:00:04.0", "0002:00:01.0"]
    assert topo(tmp_path, "--json", host=host(), map=new).alarms == ["guest-topology-flat"]
    again = emit(tmp_path, "cloud-hypervisor", new)
    assert sorted(shlex.split(body(again))) == sorted(shlex.split(body(new)))
    run = topo(tmp_path, "--json", host=host(), map=new, vm=emit(tmp_path, "nccl", new))
    assert (run.alarms, run.result["prediction"]["vm"]["ring"]["total"]) == ([], 96)


def test_cloud_hypervisor_keeps_the_rest(tmp_path):
    words = shlex.split(emit(tmp_path, "cloud-hypervisor", cloud_hypervisor(GUEST)), comments=True)
    assert "console=hvc0 rw" in words and "path=seed.img" in words
    assert "id=node1,size=32G,shared=on,host_numa_node=1,hugepages=on,hugepage_size=1G" in words
    assert sum("x_nv_gpudirect_clique=0" in word for word in words) == 12
    config = json.loads(emit(tmp_path, "cloud-hypervisor", cloud_hypervisor_info(GUEST)))
    assert (config["disks"], config["cpus"]["max_phys_bits"]) == ([{"path": "root.raw"}], 46)
    assert config["cpus"]["affinity"][31] == {"vcpu": 31, "host_cpus": list(range(16, 32))}


def test_kubevirt_gets_a_patch_that_clears_its_findings(tmp_path):
    assert topo(tmp_path, "--json", host=host(), map=KUBEVIRT).alarms == \
        ["vcpu-unpinned", "hugepages-off"]
    patch = body(emit(tmp_path, "kubevirt", KUBEVIRT))
    assert "pageSize: 1Gi" in patch and "model: host-passthrough" in patch
    patched = ("apiVersion: kubevirt.io/v1\nkind: VirtualMachine\n" + patch +
               "        devices: {gpus: [{name: a}]}\n")
    run = topo(tmp_path, "--json", host=host(), map=patched)
    assert not run.alarms and not {"vcpu-unpinned", "hugepages-off"} & set(run.not_checked)
    assert "pageSize: 2Mi" in emit(tmp_path, "kubevirt", KUBEVIRT.replace("64Gi", "65000Mi"))


def test_kubevirts_patch_makes_requests_that_dedicated_cpus_admit(tmp_path):
    old = KUBEVIRT.replace("memory:\n          guest: 64Gi",
                           "resources: {requests: {memory: 64G, cpu: 4}}")
    new = yaml.safe_load(emit(tmp_path, "kubevirt", old))["spec"]["template"]["spec"]["domain"]
    assert new["resources"] == dict.fromkeys(["requests", "limits"],
                                             {"cpu": 32, "memory": "61034Mi"})
    assert new["memory"] == {"guest": "61034Mi", "hugepages": {"pageSize": "2Mi"}}


def test_kubevirts_patch_gives_no_size_that_is_a_stand_in(tmp_path):
    patch = yaml.safe_load(topo(tmp_path, "--emit", "kubevirt", host=host()).out)
    new = patch["spec"]["template"]["spec"]["domain"]
    assert "resources" not in new and list(new["memory"]) == ["hugepages"]


def test_proxmox_stays_on_the_cpus_that_it_was_kept_to(tmp_path):
    def repair(affinity):
        old = proxmox(GUEST, f"affinity: {affinity}\n").replace("cores: 32", "cores: 16")
        return emit(tmp_path, "proxmox", old)

    assert "affinity: 8-23\n" in repair("8-23") and "too few CPUs" not in repair("8-23")
    assert "affinity: 8-31\n" in repair("8-17") and "too few CPUs" in repair("8-17")


def test_proxmox_args_that_name_a_moved_device_are_refused(tmp_path):
    run = topo(tmp_path, "--emit", "proxmox", host=host(),
               map=proxmox(GUEST, "args: -set device.hostpci1.x-no-mmap=true\n"))
    assert run.status == 2 and "args sets a property of hostpci1" in run.err


def test_cloud_hypervisor_names_the_words_that_the_shell_no_longer_expands(tmp_path):
    run = topo(tmp_path, "--emit", "cloud-hypervisor", host=host(),
               map=cloud_hypervisor(GUEST).replace("vmlinux", "~/vmlinux").replace("tap0", "$TAP"))
    assert "'~/vmlinux'" in run.out and "as they were: ~/vmlinux, tap=$TAP" in run.err
    broken = cloud_hypervisor(GUEST).replace("vmlinux", "'$K\nreboot'")
    assert body(emit(tmp_path, "cloud-hypervisor", broken)).startswith("./cloud-hypervisor")


@pytest.mark.parametrize("form", [str, flavor_table])
def test_a_flavors_spec_that_nova_refuses_beside_the_policy_is_unset(tmp_path, form):
    script = body(emit(tmp_path, "openstack", form(flavor(**{"resources:PCPU": "32"}))))
    assert script.startswith("openstack flavor unset --property resources:PCPU ")
    assert flavor_set(tmp_path, script)["hw:cpu_policy"] == "dedicated"
    assert "unset" not in emit(tmp_path, "openstack", form(flavor()))


def flavor_set(tmp_path, script):
    """Runs the script against a stand-in client, and gives the properties that it sets."""
    client = tmp_path / "openstack"
    client.write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    client.chmod(0o755)
    words = subprocess.run(["sh", "-c", script, "sh", "my copy"], capture_output=True, text=True,
                           env={"PATH": f"{tmp_path}:{os.environ['PATH']}"}).stdout.splitlines()
    assert words[-1] == "my copy"
    return dict(word.split("=") for word in words if word.startswith("hw:"))


def test_a_flavor_gets_specs_that_clear_its_findings(tmp_path):
    assert topo(tmp_path, "--json", host=host(), map=flavor()).alarms == \
        ["vcpu-unpinned", "hugepages-off"]
    specs = flavor_set(tmp_path, emit(tmp_path, "openstack", flavor()))
    assert specs == {"hw:cpu_policy": "dedicated", "hw:numa_nodes": "2", "hw:mem_page_size": "1GB",
                     "hw:numa_cpus.0": "0-15", "hw:numa_cpus.1": "16-31", "hw:numa_mem.0": "32768",
                     "hw:numa_mem.1": "32768", "hw:pci_numa_affinity_policy": "required",
                     "hw:maxphysaddr_mode": "passthrough"}
    assert not topo(tmp_path, "--json", host=host(), map=flavor_table(flavor(**specs))).alarms
    small = emit(tmp_path, "openstack", flavor(**{"pci_passthrough:alias": "a100:4"}))
    assert flavor_set(tmp_path, small)["hw:numa_nodes"] == "1"


@pytest.mark.parametrize("kind, text, cause", [
    ("kubevirt", KUBEVIRT.replace("64Gi", "64GB"), 'memory.guest: "64GB" is no quantity'),
    ("kubevirt", KUBEVIRT.replace("threads: 2}", "threads: 2"), "line 15: malformed YAML"),
    ("kubevirt", KUBEVIRT + "x: " + "[" * 100, "nests too deep"),
    ("kubevirt", KUBEVIRT + "  instancetype: {name: big}\n", "kubectl get vmi"),
    ("kubevirt", KUBEVIRT + "---\n" + KUBEVIRT.replace("trainer", "other"), "several VMs"),
    ("nccl", KUBEVIRT, "KubeVirt chooses the devices"),
    ("openstack", flavor().replace("a100:8", "a100"), "expected NAME:COUNT"),
    ("openstack", flavor().replace("65536", '"much"'), "ram: expected a number"),
    ("proxmox", proxmox(GUEST).replace("0000:12:00.0", "gpu0"), 'hostpci0: "gpu0" is no bus id'),
    ("proxmox", proxmox(GUEST, "numa: 1\nnuma0: cpus=a,memory=1\n"), "numa0: cpus"),
    ("proxmox", proxmox(GUEST, "hotplug: disk,memory\n"), "hot-plugged memory"),
    ("proxmox", "machine: q35\nmemory: 512\nhostpci0: mapping=gpu\n", "qm showcmd"),
    ("cloud-hypervisor", cloud_hypervisor(GUEST).replace("64G", "lots"), "no size such as"),
    ("cloud-hypervisor", cloud_hypervisor(GUEST) * 2, "several VMs"),
    ("cloud-hypervisor", cloud_hypervisor_info(GUEST)[:-9], "malformed JSON"),
    ("cloud-hypervisor", "cloud-hypervisor --api-socket /run/ch.sock\n", "ch-remote"),
], ids=range(16))
def test_bad_input_is_named(tmp_path, kind, text, cause):
    run = topo(tmp_path, "--emit", kind, host=host(), map=text)
    assert run.status == 2 and cause in " ".join(run.err.split())


def three_guests(tmp_path):
    """A saved result of guests a, b and c. Only b's NICs are the host's, and it has other names."""
    for name in "abc":
        guest = flattened(guest_of(host()))
        for number, nic in enumerate(each(Nic, guest)):
            nic.name = f"mlx5_{number + 10 * 'abc'.index(name)}"
            nic.guid += 0 if name == "b" else ord(name) << 24
        (tmp_path / f"{name}.txt").write_text(f"root@{name}:~# cat topo.xml\n{nccl_xml(guest)}")
    vmdiag("diagnose", "--vm", "a.txt", "--vm", "b.txt", "--vm", "c.txt", "-o", "all.json",
           cwd=tmp_path)
    return (tmp_path / "all.json").read_text()


def test_the_map_chooses_among_several_guests(tmp_path):
    result = three_guests(tmp_path)

    def first_nic(**files):
        run = topo(tmp_path, "--emit", "nccl", host=host(), vm=result, **files)
        assert run.status < 2, run.err
        return re.search(r'<net name="(\w+)"', run.out)[1]

    assert first_nic(map=domain(GUEST)) == first_nic() == "mlx5_10"
    assert first_nic(map=domain(GUEST).replace("trainer", "c")) == "mlx5_20"
    assert first_nic(map=nova_domain(GUEST, "a")) == "mlx5_0"
    unknown = host()
    for nic in each(Nic, unknown):
        nic.guid += 1 << 24
    run = topo(tmp_path, "--emit", "nccl", host=unknown, vm=result, map=domain(GUEST))
    assert "from the definition alone" in run.err.replace("\n       ", " ")
    assert all(gpu.busid in run.out for gpu in each(Gpu, GUEST))
    run = topo(tmp_path, "--emit", "nccl", host=unknown, vm=result, map=columns(GUEST))
    assert run.status == 2 and "one guest" in run.err
    run = topo(tmp_path, "--emit", "nccl", host=unknown, vm=result)
    assert run.status == 2 and "several guests" in run.err
