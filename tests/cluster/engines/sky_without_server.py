"""SkyPilot's own command line and task parser, with a file in place of its server.

SkyPilot's Python runs this as `sky`. Parsing a task needs no catalogue and no cloud.
"""

import json
import os
import sys
from pathlib import Path

import sky
from sky.client.cli.command import cli
from sky.schemas.api.responses import ManagedJobRecord
from sky.skylet import constants
from sky.utils import common_utils, controller_utils, schemas, yaml_utils

constants.HOSTED_CATALOG_DIR_URL = os.environ["STORAGE_EMULATOR_HOST"]
constants.HOSTED_CATALOG_DIR_URL_S3_MIRROR = os.environ["STORAGE_EMULATOR_HOST"]

group, verb, *arguments = sys.argv[1:]
given = cli.commands[group].commands[verb].make_context(verb, arguments).params
store = Path(os.environ["SKY_JOBS"])
jobs = json.loads(store.read_text()) if store.exists() else []

if verb == "launch":
    assert given["yes"]
    assert given["detach_run"]
    (path,) = given["entrypoint"]
    common_utils.validate_schema(yaml_utils.read_yaml(path), schemas.get_task_schema(), path)
    task = sky.Task.from_yaml(path)
    (resources,) = task.resources
    job = {"job_id": len(jobs) + 1, "job_name": task.name, "status": "PENDING"}
    parsed = {"setup": task.setup, "run": task.run, "spot": resources.use_spot}
    parsed |= {"nodes": task.num_nodes}
    parsed |= {"zone": resources.zone, "accelerators": resources.accelerators}
    jobs.append({"record": job, "task": parsed | {"recovery": resources.job_recovery}})
elif not jobs:
    sys.exit(controller_utils.Controllers.JOBS_CONTROLLER.value.default_hint_if_non_existent)
elif verb == "queue":
    assert given["output_format"] == "json"
    print("[server] Starting.")
    records = [ManagedJobRecord(**job["record"]).model_dump(mode="json") for job in jobs]
    print(json.dumps(records[::-1], indent=2))
elif verb == "cancel":
    for number in given["job_ids"]:
        jobs[number - 1]["record"]["status"] = "CANCELLED"
elif verb == "logs":
    assert not given["follow"]
    print(f"The log of {given['job_id']}")
store.write_text(json.dumps(jobs))
