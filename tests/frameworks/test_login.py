"""Recognition as the file's own users, on a simulated server that describes itself as Chainlit does."""

import pytest
from aiohttp import web

from partywall import InputError
from partywall.audit.frameworks import resolve
from partywall.config.audit import AuditConfig
from partywall.config.file import ConfigFile
from partywall.practice.serving import serve

LOGIN = {"url": "/sso", "body": {"name": "{{identity}}"}}
USERS = [{"name": "ada"}, {"name": "grace"}]


def behind_a_proxy(*, guarded=True, own_login=False):
    """The proxy takes a cookie or a token. With `own_login`, Chainlit then asks for its header authentication."""

    async def sign_in(request):
        if (await request.json())["name"] not in ("ada", "grace"):
            raise web.HTTPUnauthorized
        response = web.json_response({"token": "a-token"})
        if "token" not in request.query:
            response.set_cookie("sso", "a-cookie")
        return response

    async def chainlit(request):
        if guarded and "sso" not in request.cookies and request.headers.get("authorization") != "Bearer a-token":
            raise web.HTTPUnauthorized
        if request.path == "/project/settings" and own_login and "chainlit" not in request.cookies:
            raise web.HTTPUnauthorized
        response = web.json_response({"passwordAuth": False, "headerAuth": True, "requireLogin": own_login})
        if request.path == "/auth/header":
            response.set_cookie("chainlit", "a-cookie")
        return response

    app = web.Application()
    app.router.add_post("/sso", sign_in)
    app.router.add_route("*", "/{path:.*}", chainlit)
    return app


async def recognised(server, users=USERS, **app):
    async with serve(server) as url:
        file = await resolve(ConfigFile({"app": {"url": url, "framework": "chainlit", **app}, "identity": users}))
    return file.sections(AuditConfig).app


@pytest.mark.parametrize("login", [LOGIN, LOGIN | {"url": "/sso?token", "token": "$.token"}])
@pytest.mark.parametrize("guarded", [True, False])
async def test_users_are_visitors_only_if_the_app_answers_without_their_login(login, guarded):
    app = await recognised(behind_a_proxy(guarded=guarded), login=login)
    assert ([each.url for each in app.login], app.visitors) == ([login["url"]], not guarded)


async def test_the_frameworks_login_follows_the_files_own():
    app = await recognised(behind_a_proxy(own_login=True), login=LOGIN)
    assert [each.url.rpartition("/")[2] for each in app.login] == ["sso", "header"]


@pytest.mark.parametrize(
    ("users", "app", "problem"),
    [
        (USERS, {}, "refused the requests of ada"),
        ([*USERS, {"name": "eve"}], {"login": LOGIN}, "401"),
        (USERS, {"login": LOGIN | {"body": {"name": "{{email}}"}}}, "email"),
        ([*USERS, {"name": "ada"}], {"login": LOGIN}, "more than one identity is named ada"),
    ],
)
async def test_what_stops_recognition_is_named(users, app, problem):
    with pytest.raises(InputError, match=problem):
        await recognised(behind_a_proxy(), users, **app)


async def test_an_identity_with_its_own_url_is_refused_where_routes_would_ignore_it():
    async with serve(behind_a_proxy(guarded=False)) as elsewhere:
        with pytest.raises(InputError, match="grace has a url of its own"):
            await recognised(behind_a_proxy(guarded=False), [USERS[0], USERS[1] | {"url": elsewhere}])
