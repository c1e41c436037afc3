import io
import json
import os
import re
import subprocess
import sys
import tarfile
import zipfile
from importlib import metadata
from pathlib import Path

import pytest

import echo_bench
from echo_bench.api.launch import make_job
from echo_bench.cluster import bundle
from echo_bench.cluster.engines.slurm import Slurm
from echo_bench.errors import InputError
from tests.cluster.helping import own_workload
from tests.echoing.test_own_policy import UNIFORM

SPACE = '{"learning_rate": {"min": 0.01, "max": 0.5, "scaling": "log"}}'


def pack(study, changes=None, **more):
    return bundle.pack(make_job(str(study), "gs://bucket/a", changes or {}, {}), **more)


def unpack(job, folder):
    with tarfile.open(fileobj=io.BytesIO(job.bundle)) as archive:
        archive.extractall(folder, filter="data")
    return folder


def write(path, text=""):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)
    return Path(path).resolve()


def study(path, **settings):
    return write(path, f"def get_config():\n    return {settings!r}\n")


def test_a_folder_of_weights_must_travel_too():
    write("models/small/model.safetensors")
    with pytest.raises(InputError, match=r"models/small is not among them.*--include"):
        pack("digits", {"weights": "models/small"})
    assert pack("digits", {"weights": "models/small"}, include=["models"]).packed


def test_a_study_travels_with_what_it_imports_and_names_and_nothing_else(tmp_path):
    own_workload(Path("../lib/mine.py"), "import parts_a.layers\ndef late(): import lazy_a")
    write("../lib/parts_a/__init__.py")
    write("../lib/parts_a/layers.py", "from . import sizes")
    write("../lib/parts_a/sizes.py")
    write("../lib/lazy_a.py")
    write("studies/space.json", SPACE)
    write("studies/credentials.json")
    write("../lib/unused.py")
    job = pack(study("studies/s.py", workload="../../lib/mine.py", space="space.json"))
    host = unpack(job, tmp_path / "host") / "files"
    assert {str(path.relative_to(host)) for path in host.rglob("*") if path.is_file()} == {
        *("laptop/studies/s.py", "laptop/studies/space.json", "lib/mine.py", "lib/lazy_a.py"),
        *("lib/parts_a/__init__.py", "lib/parts_a/layers.py", "lib/parts_a/sizes.py"),
    }
    assert (tmp_path / "host" / job.folder / job.study).is_file()


def test_a_file_on_the_command_line_is_sent_and_renamed(tmp_path):
    job = pack("digits", {"space": str(write("../spaces/my space.json", SPACE))})
    sent = job.arguments()[job.arguments().index("--space") + 1]
    assert (unpack(job, tmp_path / "host") / job.folder / sent).read_text() == SPACE


def test_each_file_in_a_grid_is_sent():
    own = own_workload(Path("w.py"))
    own.write_text(own.read_text().replace("width: int = 128", "width: int = 128, table: str = ''"))
    job = pack(
        own, {"grid.table": f"{write('a.txt')},{write('b.txt').name}", "grid.target": ".8,.9"}
    )
    assert job.changes == {"grid.table": "./a.txt,./b.txt", "grid.target": ".8,.9"}
    assert job.packed == ["a.txt", "b.txt", "w.py"]


def test_a_word_stays_a_word_beside_a_file_of_its_name():
    for name in ("digits", "momentum", "nesterov"):
        write(name)
    job = pack("digits", {"space": "momentum", "optimizer": "nesterov"})
    assert (job.study, job.changes["space"], job.packed) == ("digits", "momentum", [])
    assert job.changes["optimizer"] == "nesterov"


def test_a_policy_goes_with_what_it_imports_from_a_flag_or_from_a_study_file():
    write("rules/weights.py")
    policy = write("rules/mine.py", f"import weights\n{UNIFORM}")
    job = pack("digits", {"arms": f"none,{Path(policy).resolve()}:4"})
    assert job.changes["arms"] == "none,./rules/mine.py:4"
    assert job.packed == ["rules/mine.py", "rules/weights.py"]
    path = study("rules/s.py", workload="digits", arms=["none", "mine.py:auto"])
    assert pack(str(path)).packed == ["rules/mine.py", "rules/s.py", "rules/weights.py"]


def test_a_file_with_a_computed_name_is_missed_here_and_not_on_the_pod():
    write("tables/size1.txt")
    own_workload(Path("w.py"), "open(f'tables/size{1}.txt').close()")
    with pytest.raises(InputError, match=r"size1\.txt.*--include"):
        pack("w.py")
    assert pack("w.py", include=["tables"]).packed == ["tables/size1.txt", "w.py"]


def key(kind="OPENSSH "):
    """In parts, so that this file is none."""
    return f"-----BEGIN {kind}PRIVATE" + f" KEY-----\nAAAA\n-----END {kind}PRIVATE KEY-----\n"


SECRETS = {
    **dict.fromkeys([".env", "prod.env", "deep/er/.env.local", ".netrc", ".git/config"], "x"),
    **dict.fromkeys([".aws/credentials", "hf_token.txt", "secrets/db.txt", "kaggle.json"], "x"),
    **dict.fromkeys(["application_default_credentials.json", "secrets.py", "me.P12"], "x"),
    "deploy": key(),
    "keys/server.pem": key("RSA "),
    "project-1234.json": json.dumps({"type": "service_account", "private_key": key("")}),
    "notes.ipynb": " " * 2_000_000 + key("ENCRYPTED "),
}
HARMLESS = ["auth.py", "deploy.pub", "special_tokens_map.json", "tokenizer.json", "tokens.txt"]


def test_a_folder_is_sent_without_its_credentials(tmp_path):
    for name, text in (SECRETS | dict.fromkeys(HARMLESS, "")).items():
        write(name, text)
    Path("settings.txt").symlink_to(write("../home/.aws/config"))
    Path("identity").symlink_to(write("../home/id", key("EC ")))
    Path("home").symlink_to("../home")
    job = pack("digits", include=["."])
    host = unpack(job, tmp_path / "host") / job.folder
    assert sorted(path.name for path in host.rglob("*")) == job.packed == HARMLESS
    named = {".git", ".aws", "settings.txt", "identity", "home"}
    assert set(job.left_out) == named | SECRETS.keys() - {".git/config", ".aws/credentials"}


@pytest.mark.parametrize("name", [".env", ".git/config", "deploy", "project-1234.json"])
def test_a_credential_that_is_named_outright_is_refused(name):
    Path("link.txt").symlink_to(write(name, SECRETS[name]))
    own = own_workload(Path("w.py"))
    own.write_text(own.read_text().replace("width: int = 128", "width: int = 128, table: str = ''"))
    for given in (f"./{name}", "link.txt"):
        for options in ({"include": [given]}, {"changes": {"table": given}}):
            with pytest.raises(InputError, match=r"holds credentials.*--secret NAME"):
                pack(own, **options)


def test_a_credential_that_a_workload_opens_is_left_out_and_a_hidden_file_is_sent_by_name():
    write(".env"), write(".sizes")
    job = pack(own_workload(Path("w.py"), "DOTENV = '.env'"), include=[".", ".sizes"])
    assert (job.packed, job.left_out) == ([".sizes", "w.py"], [".env"])
    with pytest.raises(InputError, match=r"does not load.*credentials: \.env"):
        pack(own_workload(Path("w.py"), "open('.env').close()"))


def test_a_module_that_is_left_out_is_missed_here_and_not_on_the_pod():
    write("api_keys.py")
    with pytest.raises(InputError, match=r"does not load.*credentials: api_keys\.py"):
        pack(own_workload(Path("w.py"), "import api_keys"))


def test_a_key_that_is_written_into_a_file_of_code_is_refused():
    with pytest.raises(InputError, match=r"w\.py, line 1, holds a credential.*--secret") as error:
        pack(own_workload(Path("w.py"), f"KEY = 'hf_{'x' * 34}'"))
    assert "xxx" not in str(error.value)


def test_a_path_of_this_machine_in_a_study_is_refused():
    path = study("s.py", workload=str(own_workload(Path.cwd() / "w.py")))
    with pytest.raises(InputError, match=r"this machine only.*relative to the file: w\.py"):
        pack(path)


def test_too_many_bytes_are_refused_before_they_are_read():
    os.truncate(write("huge.bin"), bundle.MAX_BYTES + 1)
    with pytest.raises(InputError, match=r"over the limit of 500 MB.*huge\.bin"):
        pack("digits", include=["huge.bin"])


def test_hosts_get_this_machines_versions_of_our_packages_and_the_workloads(tmp_path):
    job = pack(own_workload(Path("w.py"), "import hypothesis"), packages=["einops>=0.8"])
    lines = (unpack(job, tmp_path / "host") / "requirements.txt").read_text().splitlines()
    assert lines[0] == f"./echo_bench-{metadata.version('echo-bench')}-py3-none-any.whl"
    assert "jax[tpu]" in lines
    for name in ("jax", "flax", "optax", "scipy", "pillow", "hypothesis"):
        assert f"{name}=={metadata.version(name)}" in lines
    assert "einops>=0.8" in lines


def test_hosts_get_the_extras_for_data_and_a_loggers_on_request(tmp_path):
    def names(**changes):
        listing = unpack(pack("digits", changes), tmp_path / "host") / "requirements.txt"
        return set(re.findall(r"(?m)^[\w-]+", listing.read_text()))

    assert names() >= {"google-cloud-storage", "boto3", "rdkit", "h5py"}
    assert not names() & {"tensorboard", "wandb", "tensorflow", "torch", "pytest", "ruff", "moto"}
    assert names(tensorboard="board") - names() == {"tensorboard"}


def test_a_private_package_is_not_asked_of_an_index(tmp_path, monkeypatch):
    site = tmp_path / "site"
    write(site / "ours_a.py")
    write(site / "ours_a-1.dist-info/METADATA", "Name: ours-a\nVersion: 1\n")
    write(site / "ours_a-1.dist-info/top_level.txt", "ours_a")
    write(site / "ours_a-1.dist-info/direct_url.json", '{"url": "file:///src", "dir_info": {}}')
    monkeypatch.syspath_prepend(site)
    own_workload(Path("w.py"), "import ours_a")
    with pytest.raises(InputError, match="--with 'ours-a @ URL'"):
        pack("w.py")
    assert pack("w.py", packages=["ours_a @ git+https://example.invalid/a"]).bundle


def test_the_wheel_is_the_running_code_with_its_workloads(tmp_path):
    (wheel,) = unpack(pack("digits"), tmp_path / "host").glob("*.whl")
    zipfile.ZipFile(wheel).extractall(tmp_path / "site")
    ours = Path(echo_bench.__file__).with_name("workload.py")
    assert (tmp_path / "site/echo_bench/workload.py").read_bytes() == ours.read_bytes()
    assert next(metadata.distributions(path=[str(tmp_path / "site")])).name == "echo-bench"
    finding = "from echo_bench.catalog import *; print(find('digits', WORKLOADS))"
    found = subprocess.check_output([sys.executable, "-c", finding], cwd=tmp_path / "site")
    assert Path(found.decode().strip()).is_relative_to(tmp_path / "site")


def test_an_installed_package_takes_its_requirements_from_its_metadata(tmp_path, monkeypatch):
    (tmp_path / "_shipped").mkdir()
    monkeypatch.setattr(bundle, "_PACKAGE", tmp_path)
    declared = ["numpy>=2", "jax[tpu]; extra == 'tpu'", "ruff; extra == 'dev'"]
    monkeypatch.setattr(metadata, "requires", lambda name: declared)
    pinned = [f"{name}=={metadata.version(name)}" for name in ("numpy", "jax")]
    assert bundle.requirements(["tpu"]) == ["numpy>=2", "jax[tpu]", *pinned]


def tag(path):
    return Slurm().bind(pack(path)).tag


def test_a_launchs_tag_follows_the_content_of_its_files_and_not_their_times():
    path = own_workload(Path("w.py"))
    first = tag(path)
    os.utime(path, (1, 1))
    assert tag(path) == first
    own_workload(path, "SIZE = 2")
    assert tag(path) != first
