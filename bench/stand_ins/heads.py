"""A stand-in for every head's dashboard and Serve proxy. Apps run as soon as they are sent."""

from collections import defaultdict

from aiohttp import web

from rayledger_proto.base import Json
from tests.support.stand_ins import APPLICATIONS, serve_app

PORTS = (8265, 8000)


def application() -> web.Application:
    """One server answers for all, and tells them apart by the address that was dialled."""
    states: defaultdict[str, Json] = defaultdict(lambda: {"applications": {}})

    def address(request: web.Request) -> str:
        return str(request.get_extra_info("sockname")[0])

    async def version(request: web.Request) -> web.Response:
        return web.json_response({"ray_version": "2.61.0", "session_name": f"session_{address(request)}"})

    async def details(request: web.Request) -> web.Response:
        return web.json_response(states[address(request)])

    async def submit(request: web.Request) -> web.Response:
        config = await request.json()
        apps = {each["name"]: serve_app(each["name"], config=each) for each in config["applications"]}
        states[address(request)] = {"applications": apps, "applied_config_id": config.get("config_id")}
        return web.Response()

    async def healthy(_: web.Request) -> web.Response:
        return web.Response(text="success")

    app = web.Application()
    app.add_routes([web.get(APPLICATIONS, details), web.put(APPLICATIONS, submit)])
    app.add_routes([web.get("/api/version", version), web.get("/-/healthz", healthy)])
    return app
