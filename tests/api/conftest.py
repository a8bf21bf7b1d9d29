"""Fixtures of the API's tests."""

import uuid
from dataclasses import dataclass

import httpx
import pytest
from harness.api import Api


@dataclass
class Tenant:
    path: str
    """Of its administration."""
    admin: dict
    api: Api


@pytest.fixture
def runtime():
    """These are about control, which is the same whatever the guest runs on."""
    return "gvisor"


@pytest.fixture
def anonymous(server):
    with httpx.Client(base_url=server.api_url, timeout=60, verify=False) as client:
        yield client


@pytest.fixture
def tenant(server):
    """A second organization, with an admin and a service key."""
    name = uuid.uuid4().hex

    def add(path, **fields):
        response = server.operator.post(path, json=fields)
        assert response.status_code == 201, response.text
        return response.json()

    path = f"/admin/api/v1/orgs/{add('/admin/api/v1/orgs', name=name)['id']}"
    admin = add(f"{path}/users", email=f"admin@{name}", role="organization_admin")
    made = add(f"{path}/api-keys", name="first", allowed_surfaces=["native"], user_id=admin["id"])
    with server.client(made["secret"]) as api:
        yield Tenant(path, admin, api)
        server.delete_all(api)
    assert server.operator.delete(path).status_code == 204
