"""Stands in for npu-smi and hccn_tool, in the formats that their sources print. Steered by npu_smi.py."""

import json
import sys
import time

STATE, TOOL, *WORDS = sys.argv[1:]
with open(STATE) as file:
    node = json.load(file)
chips = node["chips"]
options = dict(zip(WORDS[1::2], WORDS[2::2], strict=False))
RULE = "+" + "=" * 27 + "+" + "=" * 15 + "+" + "=" * 52 + "+"


def show(**fields):
    for key, value in fields.items():
        print(f"\t{key:30} : {value}")


def stop(message, status):
    print(message)
    sys.exit(status)


def exit_status(code):
    """The tool's error codes count down from -9000."""
    return (-9000 + code) % 256


def fail(action, code):
    """Only the exit status tells the cause."""
    stop(f"\tStatus : Fail\n\tMessage : Failed to {action}", exit_status(code))


def reach(chip):
    if chip["hung"]:
        time.sleep(600)


def slots():
    """A dead die's slot keeps logic id 0, and a card's slots are sorted by logic id."""
    for card in dict.fromkeys(chip["card"] for chip in chips):
        targets = [chips[0] if chip["dead"] else chip for chip in chips if chip["card"] == card]
        for slot, target in enumerate(sorted(targets, key=lambda chip: chip["logic"])):
            yield card, slot, target


def listed():
    return [chip | {"card": card, "chip": slot} for card, slot, chip in slots()]


def refuse_in_a_container(subject):
    refused = ["create-vnpu", "destroy-vnpu", "template-info", *["info-vnpu"] * (node["series"] != "910B")]
    if node["in_container"] and subject in refused:
        stop("This command cannot be executed on a VM or container.", 214)


def set_share_flag(chip, shared):
    """A 910C stops at the first die that refuses, and undoes nothing."""
    confirm(int(shared or node["series"] == "910C"))
    card = [each for card, _, each in slots() if card == int(options["-i"])]
    for each in card if node["series"] == "910C" else [chip]:
        if each["held"] and each["shared"] != shared:
            write()
            fail("set chip device-share", -13)
        each["shared"] = shared
    save()


def confirm(times):
    if sys.stdin.read().split()[:times] != ["y"] * times:
        stop("\tStatus : Fail\n\tMessage : User aborts", 200)


def write():
    with open(STATE, "w") as file:
        json.dump(node, file)


def save():
    write()
    show(Status="OK", Message="done")


def table():
    series = node["series"]
    second = {"910C": "Phy-ID", "310P": "Device"}.get(series, "")
    hbm = series != "310P"
    print(f"{RULE}\n| npu-smi {node['driver']}   Version: {node['driver']} |\n{RULE}")
    print("| NPU   Name | Health | Power(W)    Temp(C)    Hugepages-Usage(page)|")
    print(f"| Chip {second} | Bus-Id | AICore(%)   Memory-Usage(MB)  {'HBM-Usage(MB)' * hbm} |\n{RULE}")
    for chip in listed():
        reach(chip)
        health = "UNKNOWN" if chip["dead"] else chip["health"]
        power = "NA" if series == "310P" else "-" if chip["chip"] else chip["power"]
        other_id = {"910C": chip["physical"], "310P": chip["logic"]}.get(series, "")
        memory = f"{'0    / 0   ' * hbm}{chip['used']:<5}/ {node['memory']}"
        print(f"| {chip['card']} {node['name']} | {health} | {power}  {chip['celsius']}  0 / 0 |")
        print(f"| {chip['chip']} {other_id} | {chip['bus'].upper()} | {chip['percent']}  {memory} |\n{RULE}")
    print(f"| NPU     Chip | Process id | Process name | Process memory(MB) |\n{RULE}")
    for card in dict.fromkeys(chip["card"] for chip in chips):
        rows = [
            f"| {card}  {chip['chip']} | {pid} | {name} | {mib} |"
            for chip in listed()
            if chip["card"] == card and not chip["process_error"]  # the table hides that error
            for pid, name, mib in chip["processes"]
        ]
        print("\n".join(rows) or f"| No running processes found in NPU {card} |", RULE, sep="\n")


def mapping():
    dies = node["series"] == "910C"
    print(f"\tNPU ID   Chip ID   Chip Logic ID   {'Chip Phy-ID' * dies}   Chip Name")
    for chip in listed():
        rest = f"{chip['physical']}  {node['name']}" if dies else f"Ascend {node['name']}"
        print(f"\t{chip['card']}  {chip['chip']}  {chip['logic']}  {rest}")
    print(f"\t{chips[-1]['card']}  {chips[-1]['chip'] + 1}  -  {'-' * dies}  Mcu")


def topology():
    dies = node["series"] == "910C"
    labels = [f"Phy-ID{chip['physical']}" if dies else f"NPU{chip['card']}" for chip in chips]
    print("\t  ", *labels, "CPU Affinity")
    for label, one in zip(labels, chips, strict=True):
        near, far = ("SIO", "HCCS_SW") if dies else ("HCCS", "SYS")
        key = "card" if dies else "ring"
        print(
            label,
            *("X" if other is one else near if one[key] == other[key] else far for other in chips),
            "0-23",
        )


def vnpus(chip):
    cores = sum(node["templates"][name][0] for name in chip["vnpus"].values())
    cpus = sum(node["templates"][name][1] for name in chip["vnpus"].values())
    total_cpus = 7 if cores else 6
    print(f"| {node['cores'] - cores}/{node['cores']}  28/32  {total_cpus - cpus}/{total_cpus}  9/9  NA/NA |")
    print(f"| Total number of vnpu: {len(chip['vnpus'])} |")
    for vnpu_id, name in chip["vnpus"].items():
        print(f"|  {vnpu_id}  |  0  |  000000000000  |  0  |  {name}  |")


def create(chip, template):
    if template not in node["templates"]:
        stop("Must input parameter of -f.", 215)
    for name in (template, *node["rivals"]):
        first = 100 + 16 * chip["physical"]
        chip["vnpus"][next(str(n) for n in range(first, first + 16) if str(n) not in chip["vnpus"])] = name
    save()


def processes(chip):
    if chip["process_error"]:
        sys.exit(exit_status(chip["process_error"]))
    rows = [
        f"\tProcess id:{pid} Process name:{name} Process memory(MB):{mib}"
        for pid, name, mib in chip["processes"]
    ]
    print("\n".join(rows) or "\tNo process in device.")


def reset(chip):
    is_alone = node["series"] == "310P" or int(node["board"], 16) == 0x33  # a board without HCCS
    hit = [each for each in chips if each["card"] == chip["card"] or not is_alone]
    confirm(min(len(hit), 2))
    if node["series"] != "310P":
        if node["read_only_process_file"]:
            fail("reset server", -14)
        for each in chips:
            if each["process_error"]:
                fail("reset server", each["process_error"])
    if any(each["held"] for each in hit):
        fail("reset server", -20)
    for each in hit:
        each.update(health="OK", codes=[], resets=each["resets"] + 1)
    save()


def on_chip(verb, subject, chip):
    reach(chip)
    if chip["dead"] and subject != "reset":  # only the first die's slot still leads to a dead die
        sys.exit(exit_status(-8))
    if subject == "board":
        die = " ".join(f"{0xA0000000 + 0x100 * chip['physical'] + word:08X}" for word in range(5))
        show(**{"Chip Name": node["name"], "Board ID": node["board"], "VDie ID": die})
        show(**{"PCIe Bus Info": chip["bus"].upper()})
    elif subject == "health":
        show(**{"Health Status": chip["health"], "Error Code": " ".join(chip["codes"]) or "NA"})
    elif subject == "usages":
        capacity = f"{'DDR' if node['series'] == '310P' else 'HBM'} Capacity(MB)"
        show(**{capacity: node["memory"], "Aicore Usage Rate(%)": chip["percent"]})
    elif subject == "spod-info":
        show(
            **{
                "SDID": chip["physical"],
                "Super Pod Size": 384,
                "Super Pod ID": node.get("super_pod", 2**32 - 1),
            }
        )
    elif subject == "proc-mem":
        processes(chip)
    elif subject == "info-vnpu":
        vnpus(chip)
    elif subject == "create-vnpu":
        create(chip, options["-f"])
    elif subject == "destroy-vnpu":
        if options["-v"] == "65535":
            chip["vnpus"].clear()
        elif not chip["vnpus"].pop(options["-v"], None):
            stop(f"destroy vnpu {options['-v']} failed.", 208)
        save()
    elif (verb, subject) == ("info", "device-share"):
        show(**{"Device-share Status": chip["shared"]})
    elif subject == "device-share":
        set_share_flag(chip, options["-d"] == "1")
    elif subject == "reset":
        reset(chip)


def main():
    command = " ".join((TOOL, *WORDS))
    with open(f"{STATE}.log", "a") as log:
        print(command, file=log)
    for start, (text, status) in node["replies"].items():
        if f"{command}$".startswith(start):
            if text is None:
                time.sleep(600)
            stop(text, status)
    subject = options.get("-t")
    refuse_in_a_container(subject)
    if TOOL != "npu-smi":
        stop("Command execute failed!", 1)
    elif WORDS == ["info"]:
        table()
    elif WORDS == ["info", "-m"]:
        mapping()
    elif subject == "topo":
        topology()
    elif subject == "multi-die-policy":
        show(**{"Multi_die policy": node["die_policy"]})
    elif subject in ("template-info", "create-vnpu") and not node["templates"]:
        stop(f"This device does not support querying {subject}.", 0)
    elif subject == "template-info":
        print("|Name   AICORE    Memory    AICPU     VPC |")
        for name, (cores, cpus, gib) in node["templates"].items():
            print(f"|{name}  {cores}  {gib}  {cpus}  4 |\n|   0  1  2 |")
    elif subject == "phyid-remap":
        chip = next((chip for chip in chips if str(chip["physical"]) == options["-p"]), None) or sys.exit(215)
        show(**{"Chip Physical ID": chip["physical"], "NPU ID": chip["card"], "Chip ID": chip["chip"]})
    elif subject == "common":
        show(**{"Aicore Count": node["cores"]})
    elif "-c" not in options:
        show(**{"Software Version": node["driver"], "Serial Number": f"SERIAL{options['-i']}"})
    else:
        ids = (int(options["-i"]), int(options["-c"]))
        chip = next((chip for card, slot, chip in slots() if (card, slot) == ids), None)
        on_chip(WORDS[0], subject, chip or stop("Invalid card id.", 215))


main()
