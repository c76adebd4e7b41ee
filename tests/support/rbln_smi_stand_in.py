"""Stands in for rbln-smi. Steered by rebellions.py."""

import fcntl
import json
import os
import stat
import sys
import time

ROOT, *WORDS = sys.argv[1:]
STATE = f"{ROOT}/rbln-smi.json"


def vendor_lock_is_held():
    with open(f"{ROOT}/run/rbln-rsd-group.lock", "a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def make_node(path):
    try:
        os.mknod(path, stat.S_IFCHR | 0o666, os.makedev(1, 3))
    except FileExistsError:
        pass
    except PermissionError:
        open(path, "w").close()


def change_groups(node):
    if not vendor_lock_is_held():
        sys.exit("stand-in: groups were changed without the lock")
    devices, group = node["devices"], WORDS[2]
    paths = [f"{directory}/rsd{group}" for directory in node["node_directories"]]
    if WORDS[1] == "-c":
        chosen = [device for device in devices if str(device["npu"]) in WORDS[4].split(",")]
        if any(each["group_id"] == group for each in devices) or any(
            each["group_id"] != "0" for each in chosen
        ):
            sys.exit("the group exists, or a device is in another")
        for device in chosen:
            device["group_id"] = group
        for path in paths:
            make_node(path)
    else:
        members = [device for device in devices if device["group_id"] == group]
        if not members:
            sys.exit("no such group")
        for device in members:
            device["group_id"] = "0"
        for path in filter(os.path.lexists, paths):
            os.unlink(path)
    with open(f"{STATE}.new", "w") as file:
        json.dump(node, file)
    os.replace(f"{STATE}.new", STATE)


def main():
    with open(f"{STATE}.lock", "w") as lock, open(f"{STATE}.log", "a") as log:
        fcntl.flock(lock, fcntl.LOCK_EX)
        print(*WORDS, file=log)
        with open(STATE) as file:
            node = json.load(file)
        reply = next(
            (reply for start, reply in node["replies"].items() if " ".join(WORDS).startswith(start)), None
        )
        if reply is None and WORDS[0] == "group":
            return change_groups(node)
    if reply is not None:
        text, status = reply
        time.sleep(600 if text is None else 0)
        print(text)
        sys.exit(status)
    hidden = () if "-g" in WORDS else ("group_id",)
    devices = [{key: value for key, value in each.items() if key not in hidden} for each in node["devices"]]
    return print(json.dumps({"KMD_version": "3.0.0", "devices": devices, "contexts": node["contexts"]}))


main()
