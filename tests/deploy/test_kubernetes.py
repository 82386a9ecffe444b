"""deploy/kubernetes as far as it can be tested without a cluster."""

import os
import re

import kubernetes_validate
import pytest
import yaml
from containers import docker
from manual import PAGE, provide_backend

from harness import cssl, wait_until
from harness.tools import ROOT

FOLDER = ROOT / "deploy/kubernetes"
KUSTOMIZATION = yaml.safe_load((FOLDER / "kustomization.yaml").read_text())
OBJECTS = [
    each for name in KUSTOMIZATION["resources"] for each in yaml.safe_load_all((FOLDER / name).read_text())
]


def of_kind(kind):
    return [each for each in OBJECTS if each["kind"] == kind]


@pytest.mark.parametrize("manifest", OBJECTS, ids=lambda each: f"{each['kind']}-{each['metadata']['name']}")
def test_the_schema_accepts_it(manifest):
    kubernetes_validate.validate(manifest, kubernetes_validate.latest_version(), strict=True)


def test_a_new_pod_is_in_every_dns_cache_before_an_old_one_goes():
    coredns_cache, dns_interval = 30, 2
    assert all(
        each["spec"]["minReadySeconds"] > coredns_cache + dns_interval for each in of_kind("Deployment")
    )
    assert not re.search(r"cluster\.local(?!\.)", of_kind("ConfigMap")[0]["data"]["cssl.conf"])


def fill_volume(folder, volume, sources, group):
    """As the kubelet does: a secret has its mode, and the pod's fsGroup."""
    folder.mkdir(0o755)
    secret = volume.get("secret")
    for name, content in sources[secret["secretName"] if secret else volume["configMap"]["name"]].items():
        (folder / name).write_text(content)
        (folder / name).chmod(secret["defaultMode"] if secret else 0o644)
        os.chown(folder / name, 0, group)
    return folder


def run_options(lab, pod, sources):
    """Docker's words for a pod, with the DNS names that the headless services would give it."""
    (container,) = pod["spec"]["containers"]
    options = ["--read-only", "--cap-drop=ALL"]
    for service in of_kind("Service"):
        if (
            service["spec"].get("clusterIP") == "None"
            and service["spec"]["selector"] == pod["metadata"]["labels"]
        ):
            name = f"{service['metadata']['name']}.{KUSTOMIZATION['namespace']}.svc.cluster.local"
            options.append(f"--network-alias={name}")
    volumes = {volume["name"]: volume for volume in pod["spec"]["volumes"]}
    for mount in container["volumeMounts"]:
        if "emptyDir" not in (volume := volumes[mount["name"]]):
            folder = fill_volume(
                lab.new_path("volume"), volume, sources, pod["spec"]["securityContext"]["fsGroup"]
            )
            options.append(f"--volume={folder}:{mount['mountPath']}:ro")
    return [*options, "cssl-test", *container["command"]]


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root to give files to the pods' group")
def test_the_pods_serve_as_plain_containers(lab, base_image, room):
    docker(
        "build",
        "--build-arg",
        f"BASE={base_image}",
        "-f",
        ROOT / "deploy/Dockerfile",
        "-t",
        "cssl-test",
        ROOT,
    )
    creds, site = lab.folder / "creds", lab.pki.site()
    cssl("init", creds)
    sources = {each["metadata"]["name"]: each["data"] for each in of_kind("ConfigMap")}
    sources["site"] = {"tls.crt": site.cert.read_text(), "tls.key": site.key.read_text()}
    for role in ("gagent", "hagent", "dagent"):
        sources[role] = {name: (creds / name).read_text() for name in ("ca.pem", f"{role}.pem")}
    app = room.boot("app", "app.default.svc.cluster.local")
    provide_backend(app)

    for deployment in reversed(of_kind("Deployment")):
        options = run_options(lab, deployment["spec"]["template"], sources)
        container = docker("run", "-d", "--network", room.network, *options).stdout.strip()
        lab.cleanup.callback(docker, "rm", "-fv", container)
    fetch = "curl -sk https://gagent.cssl.svc.cluster.local:8443/"
    wait_until(lambda: app.sh(fetch, check=False).stdout == PAGE, "the page")
