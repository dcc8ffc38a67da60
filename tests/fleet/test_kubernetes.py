"""The manifests in deploy/, against Kubernetes' schemas and against the pod's real application."""

import asyncio

import httpx
import kubernetes_validate
import pytest
import yaml

from podbake.runtime.api import create_app
from podbake.runtime.settings import Settings, SettingsStore, keys
from tests.support import ROOT

RESOURCES = {
    resource["kind"]: resource
    for path in (ROOT / "deploy").glob("*.yaml")
    for resource in yaml.safe_load_all(path.read_text())
}
TEMPLATE = RESOURCES["Deployment"]["spec"]["template"]
(CONTAINER,) = TEMPLATE["spec"]["containers"]


@pytest.mark.slow
@pytest.mark.parametrize("version", ["1.29", "1.37"])
def test_each_resource_follows_its_schema(version):
    assert RESOURCES.keys() == {"Deployment", "Service", "HorizontalPodAutoscaler"}
    for resource in RESOURCES.values():
        kubernetes_validate.validate(resource, version, strict=True)
    autoscaler = RESOURCES["HorizontalPodAutoscaler"]
    misspelt = autoscaler | {"spec": autoscaler["spec"] | {"minReplica": 2}}
    with pytest.raises(kubernetes_validate.ValidationError, match="minReplica"):
        kubernetes_validate.validate(misspelt, version, strict=True)


def test_the_resources_name_each_other():
    deployment, labels = RESOURCES["Deployment"], TEMPLATE["metadata"]["labels"]
    scaled = RESOURCES["HorizontalPodAutoscaler"]["spec"]["scaleTargetRef"]
    assert deployment["spec"]["selector"]["matchLabels"] == labels
    assert RESOURCES["Service"]["spec"]["selector"] == labels
    assert scaled["name"] == deployment["metadata"]["name"]


def test_probes_metric_and_variables_are_the_pods_own(tmp_path):
    app = create_app(SettingsStore({"data": tmp_path, "api_token": "secret"}))
    paths = app.openapi()["paths"]
    probes = [CONTAINER[f"{kind}Probe"] for kind in ("startup", "readiness", "liveness")]
    assert not any("security" in paths[probe["httpGet"]["path"]]["get"] for probe in probes)

    async def scrape():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app)) as http:
            path = TEMPLATE["metadata"]["annotations"]["prometheus.io/path"]
            return (await http.get(f"http://127.0.0.1{path}")).text

    (rule,) = RESOURCES["HorizontalPodAutoscaler"]["spec"]["metrics"]
    assert f"# TYPE {rule['pods']['metric']['name']} gauge" in asyncio.run(scrape())
    assert {one["name"] for one in CONTAINER["env"]} <= set(map(keys.variable, keys.fields()))
    assert CONTAINER["ports"][0]["containerPort"] == Settings().port
    assert TEMPLATE["spec"]["terminationGracePeriodSeconds"] > Settings().drain_timeout_s
