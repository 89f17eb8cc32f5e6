"""The kustomization, as kubectl builds it."""

import os
import socket
from importlib import import_module
from pathlib import Path

import jsonschema
import pytest
import yaml

from programs import output_of, require


@pytest.fixture(scope="module")
def built(repository, tmp_path_factory):
    require("kubectl", packages="kubernetes-client")
    home = tmp_path_factory.mktemp("kubectl")
    with socket.socket() as closed:  # some builds of kubectl first ask a cluster for its version
        closed.bind(("127.0.0.1", 0))
        config = {
            "clusters": [{"name": "none", "cluster": {"server": f"http://127.0.0.1:{closed.getsockname()[1]}"}}],
            "contexts": [{"name": "none", "context": {"cluster": "none"}}],
            "current-context": "none",
        }
        (home / "config").write_text(yaml.safe_dump(config))
        env = {"PATH": os.environ["PATH"], "HOME": str(home), "KUBECONFIG": str(home / "config")}
        text = output_of("kubectl", "kustomize", repository / "deploy/kubernetes", env=env)
    return {resource["kind"]: resource for resource in yaml.safe_load_all(text)}


def closed(schema):
    """Kubernetes drops a field that its schema does not name, which would hide a typing mistake."""
    schema = dict(schema)
    if "properties" in schema:
        schema["properties"] = {name: closed(part) for name, part in schema["properties"].items()}
        schema.setdefault("additionalProperties", False)
    if "items" in schema:
        schema["items"] = closed(schema["items"])
    return schema


@pytest.mark.parametrize("kind", ["RayJob", "RayService"])
def test_resources_meet_kuberays_schemas(built, kind):
    if not (folder := os.environ.get("KUBERAY_CRDS")):
        pytest.skip("set KUBERAY_CRDS to ray-operator/config/crd/bases in a checkout of KubeRay")
    definition = yaml.load(Path(folder, f"ray.io_{kind.lower()}s.yaml").read_text(), yaml.CSafeLoader)["spec"]
    schemas = {f"{definition['group']}/{version['name']}": version["schema"] for version in definition["versions"]}
    resource = built[kind]
    validator = jsonschema.Draft4Validator(closed(schemas[resource["apiVersion"]]["openAPIV3Schema"]))
    validator.validate(resource)
    assert not validator.is_valid(resource | {"spec": resource["spec"] | {"backofLimit": 1}})


@pytest.mark.parametrize(("kind", "key"), [("RayJob", "rayClusterSpec"), ("RayService", "rayClusterConfig")])
def test_every_pod_has_the_image_the_volume_probes_and_secrets(built, repository, kind, key):
    cluster = built[kind]["spec"][key]
    assert f"\nray=={cluster['rayVersion']}\n" in (repository / "constraints.txt").read_text()  # as the image installs
    assert cluster["authOptions"] == {"mode": "token"} and cluster["enableInTreeAutoscaling"]
    for group in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"]):
        pod = group["template"]["spec"]
        (container,), (volume,) = pod["containers"], pod["volumes"]
        assert container["image"].startswith("registry.example.org/")
        assert volume["persistentVolumeClaim"]["claimName"] == built["PersistentVolumeClaim"]["metadata"]["name"]
        assert container["volumeMounts"] == [{"name": volume["name"], "mountPath": "/data"}]
        assert {"startupProbe", "livenessProbe", "readinessProbe"} <= set(container)
        secret = {variable["name"] for variable in container["env"] if "valueFrom" in variable}
        assert "MLFLOW_TRACKING_PASSWORD" in secret and ("BOLDCAST_TOKEN" in secret) == (kind == "RayService")
        if "nvidia.com/gpu" in container["resources"]["limits"]:
            assert group["groupName"] == "gpu" and group["minReplicas"] < group["maxReplicas"]


def test_the_metrics_service_leads_to_the_jobs_driver(built):
    service, head = built["Service"]["spec"], built["RayJob"]["spec"]["rayClusterSpec"]["headGroupSpec"]["template"]
    assert service["selector"] == head["metadata"]["labels"] | {"ray.io/node-type": "head"}
    port = {"name": "BOLDCAST_METRICS_PORT", "value": str(service["ports"][0]["port"])}
    assert port in head["spec"]["containers"][0]["env"]


def test_serve_accepts_the_services_configuration(built):
    from ray import serve
    from ray.serve.schema import ServeDeploySchema

    (application,) = ServeDeploySchema(**yaml.safe_load(built["RayService"]["spec"]["serveConfigV2"])).applications
    module, name = application.import_path.split(":")
    assert isinstance(getattr(import_module(module), name)(application.args), serve.Application)
