"""Each limit of docs/limits.md: input at it is read, and input past it is refused by name."""
import gzip
import json

import pytest

from harness import ROOT, vmdiag


def each(template):
    """Repeats a text in which {n} is a number from 0, {m} one from 1, and {id} a bus id."""
    return lambda count: "".join(
        template.format(n=n, m=n + 1, id=f"{n >> 8:04x}:{n & 255:02x}:00.0") for n in range(count))


def around(before, template, after=""):
    return lambda count: before + each(template)(count) + after


def saved(**evidence):
    return json.dumps({"format": 1, "vmdiag": "0.1.0", "evidence": evidence})


def named(key, count):
    return [{key: f"x{n}"} for n in range(count)]


def nested(depth):
    return SYSTEM + each('<pci busid="{id}" class="0x060400">')(depth) + "</pci>" * depth + END


SYSTEM, END = '<system version="1"><cpu numaid="0">\n', "</cpu></system>\n"
PORT = "hca_id:\tmlx5_{n}\n\tport:\t1\n\t\tstate:\tPORT_DOWN (1)\n\t\tlink_layer:\tEthernet\n"
SMI = "==============NVSMI LOG==============\nDriver Version : 550.54\n"
TEST = (" RDMA_Write BW Test\n"
        " #bytes #iterations BW peak[Gb/sec] BW average[Gb/sec] MsgRate[Mpps]\n"
        " 65536 5000 0.00 90.1 0.17\n")

LIMITS = {
    "outputs in a transcript": (20000, each("$ cd\n")),
    "PCI functions": (65536, each("{id} Host bridge: Intel Corporation Device 0998\n")),
    "mlxconfig's devices": (4096, each("Device #{m}:\nDevice: {id}\nConfigurations: Next Boot\n"
                                       " ATS_ENABLED True(1)\n")),
    "devices in a topology": (4096, lambda count: around(
        SYSTEM, '<pci busid="{id}" class="0x060400"/>\n', END)(count - 1)),
    "nesting of a topology": (32, nested),
    "GPUs in a topology": (128, around(SYSTEM, '<pci busid="{id}" class="0x030200"/>\n', END)),
    "NUMA nodes": (128, around('<system version="1">', '<cpu numaid="{n}"/>\n', "</system>\n")),
    "attributes of an element": (64, around("<system", ' a{n}="1"',
                                            '><cpu numaid="0"/></system>\n')),
    "rows of a map": (1024, each("{id} {id}\n")),
    "RDMA ports": (1024, each(PORT)),
    "interfaces": (2048, each("{m}: eth{n}: <BROADCAST,UP> mtu 1500 state UP\n"
                              "    inet 192.0.2.1/24 scope global\n")),
    "NICs with counters": (1024, each("/sys/class/infiniband/mlx5_{n}/ports/1/counters/"
                                      "symbol_error:0\n")),
    "snapshots": (4096, each("link mlx5_0/1 out_of_sequence {n}\n")),
    "perftest's tests": (65536, each(TEST)),
    "hosts in an NCCL run": (16384, each("node{n}:7:7 [0] NCCL INFO Using network IB\n")),
    "GPUs of nvidia-smi": (256, around(SMI, "GPU 0000{id}\n    Product Name : H100\n")),
    "GPUs with NVLinks": (256, each("GPU {n}: H100 (UUID: GPU-{n})\n\t Link 0: 25 GB/s\n")),
    "different Xids": (1024, each("NVRM: Xid (PCI:0000:1a:00): {m}, pid=1\n")),
    "devices with IOMMU faults": (256, each("DMAR: [DMA Read] Request device [{id}] "
                                            "fault addr 9c000\n")),
    "results of dcgmi": (4096, lambda count: json.dumps({"DCGM Diagnostic": {"test_categories": [
        {"tests": [{"name": "pcie", "results": [{"status": "Pass"}] * count}]}]}})),
    "saved machines": (16384, lambda count: saved(machines=named("name", count))),
    "saved devices": (4096, lambda count: saved(
        machines=[{"name": "n1", "gpu": {"gpus": named("busid", count)}}])),
    "saved names": (65536, lambda count: saved(skipped=named("step", count))),
}
# Reading these at their limits would take seconds.
ONLY_REFUSED = {"outputs in a transcript", "PCI functions", "perftest's tests", "saved machines",
                "saved names", "hosts in an NCCL run"}


def diagnose(tmp_path, text):
    file = tmp_path / "input"
    file.write_bytes(text if isinstance(text, bytes) else text.encode())
    return vmdiag("diagnose", file)


def refusal(run):
    assert run.status == 2, run.out
    return " ".join(run.err.split())


@pytest.mark.parametrize("what", LIMITS)
def test_one_past_the_limit_is_refused_with_the_file_and_the_limit(tmp_path, what):
    limit, write = LIMITS[what]
    message = refusal(diagnose(tmp_path, write(limit + 1)))
    assert f" {limit}" in message.split("/input")[1]
    assert f"{limit:,}" in (ROOT / "docs" / "limits.md").read_text()


@pytest.mark.parametrize("what", sorted(set(LIMITS) - ONLY_REFUSED))
def test_input_at_the_limit_is_read(tmp_path, what):
    limit, write = LIMITS[what]
    run = diagnose(tmp_path, write(limit))
    assert run.status in (0, 1) and "Not used" not in run.out, run.err


def test_deep_json_and_xml_are_refused_and_do_not_exhaust_the_stack(tmp_path):
    deep = 100000
    assert "depth" in refusal(diagnose(
        tmp_path, '{"format": 1, "vmdiag": "0", "evidence": ' + '{"baseline": ' * deep))
    assert "depth" in refusal(diagnose(tmp_path, SYSTEM + "<pci>" * deep + "</pci>" * deep + END))


def test_a_small_gzip_cannot_fill_the_memory(tmp_path):
    blanks = gzip.compress((b" " * 1023 + b"\n") * (16 << 10))
    assert "512 MiB" in refusal(diagnose(tmp_path, gzip.compress(b"{\n") + blanks * 33))


def test_an_entity_is_never_expanded(tmp_path):
    (tmp_path / "secret").write_text("private")
    run = diagnose(tmp_path, f'<!DOCTYPE domain [<!ENTITY e SYSTEM "{tmp_path}/secret">]>\n'
                             "<domain type='kvm'><name>&e;</name><devices/></domain>\n")
    assert "private" not in refusal(run)


def test_a_host_list_is_counted_before_it_is_expanded():
    run = vmdiag("capture", "--exec", "false {}", "--hosts", "n[1-999999999]")
    assert "65536" in refusal(run)
