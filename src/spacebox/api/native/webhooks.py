"""Routes of webhooks."""

from datetime import datetime
from typing import Literal

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field

from spacebox.api.gate import caller_of
from spacebox.api.requests import WITH_BODY, Closed, Items, Limit, Paging, Route, errors
from spacebox.control.service import Control
from spacebox.model import ids, webhooks
from spacebox.model.accounts import Caller


class CreateWebhook(Closed):
    url: str
    events: Items[str] = list(map(str, webhooks.SUBSCRIBABLE))


class Webhook(BaseModel):
    id: str
    url: str
    events: list[str]
    created_at: datetime


class NewWebhook(Webhook):
    secret: str


class WebhookPage(BaseModel):
    data: list[Webhook]
    next_cursor: str | None


class Delivery(BaseModel):
    id: str
    type: str
    state: Literal["waiting", "delivered", "given_up"]
    attempts: int
    status: int | None = Field(description="Like `error`, of the last attempt.")
    error: str | None
    created_at: datetime
    next_attempt_at: datetime | None


class DeliveryPage(BaseModel):
    data: list[Delivery]
    next_cursor: str | None


def _show(webhook: webhooks.Webhook) -> Webhook:
    return Webhook(id=webhook.id, url=webhook.url, events=list(webhook.topics), created_at=webhook.created_at)


def _show_delivery(delivery: webhooks.Delivery) -> Delivery:
    return Delivery(
        type=delivery.topic,
        state="waiting" if delivery.due_at else "delivered" if delivery.arrived else "given_up",
        next_attempt_at=delivery.due_at,
        **{name: getattr(delivery, name) for name in ("id", "attempts", "status", "error", "created_at")},
    )


def _target(request: Request, webhook_id: str) -> tuple[Caller, str]:
    return caller_of(request), ids.parse(ids.Prefix.WEBHOOK, webhook_id)


def router(control: Control) -> APIRouter:
    routes, cases = APIRouter(prefix="/v1/webhooks", route_class=Route), control.webhooks

    @routes.post("", operation_id="createWebhook", status_code=201, responses=errors(403, 412, *WITH_BODY))
    async def create_webhook(request: Request, response: Response, body: CreateWebhook) -> NewWebhook:
        """Create a webhook. The secret that signs its messages is shown this once."""
        webhook, secret = await cases.create(caller_of(request), body.url, body.events)
        response.headers["cache-control"] = "no-store"
        return NewWebhook(**vars(_show(webhook)), secret=secret)

    @routes.get("", operation_id="listWebhooks", responses=errors(403))
    async def list_webhooks(request: Request) -> WebhookPage:
        """List the organization's webhooks."""
        return WebhookPage(data=list(map(_show, await cases.all(caller_of(request)))), next_cursor=None)

    @routes.delete("/{webhook_id}", operation_id="deleteWebhook", status_code=204, responses=errors(403, 404))
    async def delete_webhook(request: Request, webhook_id: str) -> None:
        """Delete a webhook, with the messages that it has yet to get."""
        await cases.delete(*_target(request, webhook_id))

    @routes.post(
        "/{webhook_id}:test", operation_id="testWebhook", status_code=202, responses=errors(403, 404)
    )
    async def test_webhook(request: Request, webhook_id: str) -> Delivery:
        """Send it a message of the type `webhook.test`."""
        return _show_delivery(await cases.test(*_target(request, webhook_id)))

    @routes.get("/{webhook_id}/deliveries", operation_id="listDeliveries", responses=errors(403, 404))
    async def list_deliveries(
        request: Request, webhook_id: str, limit: Limit = 0, cursor: str | None = None
    ) -> DeliveryPage:
        """List its messages of the last 3 days, newest first."""
        paging = Paging(control.cursors, "deliveries", cursor, limit)
        page = await cases.deliveries(*_target(request, webhook_id), paging.after, paging.limit)
        following = paging.next_cursor(page, lambda last: last.id)
        return DeliveryPage(data=list(map(_show_delivery, page.items)), next_cursor=following)

    return routes
