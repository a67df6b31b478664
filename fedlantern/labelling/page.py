"""The labelling page's routes."""

import logging
import secrets
import socket
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Annotated, cast
from urllib.parse import urlsplit

from fastapi import Depends, FastAPI, HTTPException, Query, Request
from fastapi.responses import JSONResponse, Response
from fastapi.staticfiles import StaticFiles
from pydantic import BaseModel, Field

from client_app.labels.store import Label
from client_app.site import Site
from common.data.dataset import Dataset
from common.errors import UserError
from common.modalities.image.display import full_size
from common.modalities.image.pictures import Picture, at_full_depth
from fedlantern.deployment.folders import SiteFolder
from fedlantern.engines.serving import listen, serving
from fedlantern.labelling import answers, insight
from fedlantern.labelling.answers import ConflictError
from fedlantern.labelling.guard import guarded
from fedlantern.labelling.history import history
from fedlantern.labelling.queue import LabellingQueue, record
from fedlantern.labelling.task import Json, Task, UnreadableDataError, row_key

log = logging.getLogger("fedlantern.site")


class Tab(BaseModel):
    tab: str = Field(max_length=64)


class Visit(Tab):
    who: str = Field("", max_length=100)
    row: str | None = None  # the one on show
    lease: bool = True  # False while the tab shows no row of the queue


class Answer(BaseModel):
    who: str = Field(min_length=1, max_length=100)
    label: str | None = None


class Earlier(Answer):
    at: float = Field(allow_inf_nan=False)


class Change(Tab, Answer):
    row: str
    second: bool = False  # whether it is a second opinion
    seen: float | None = None
    before: Earlier | None = None


def labelling_app(site: Site) -> FastAPI:
    app, queue = FastAPI(openapi_url=None), LabellingQueue()

    @lru_cache(maxsize=1)  # Every poll meets the same error.
    def log_unreadable_data(message: str) -> None:
        log.warning("The labelling page has no rows for the last study. %s", message)

    def current_task() -> Task:
        if task := Task.latest(site):
            return task
        raise HTTPException(404, "No study has reached this site yet.")

    Current = Annotated[Task, Depends(current_task)]

    @app.post("/api/next")
    def next_row(visit: Visit) -> Json:
        try:
            if task := Task.latest(site):
                preferred = row_key(visit.row or "")
                return queue.next_for(task, visit.tab, visit.who, preferred, lease=visit.lease)
        except UnreadableDataError as error:
            log_unreadable_data(str(error))
            return {"site": site.name, "state": "no-data"}
        return {"site": site.name, "state": "no-study"}

    @app.post("/api/leave")
    def leave(visit: Tab) -> None:
        queue.leases.release(visit.tab)

    @app.post("/api/label")
    def label(change: Change, task: Current) -> Json:
        row, label = task.present_key(_key(change.row)), _class(task, change.label)
        if change.second:
            at = answers.answer_second(task, row, label, change.who)
        else:
            at = answers.answer(task, row, label, change.who, change.seen)
        return queue.next_for(task, change.tab, change.who) | {"at": at}

    @app.post("/api/undo")
    def undo(change: Change, task: Current) -> Json:
        row, old = task.present_key(_key(change.row)), change.before
        if change.second:
            answers.undo_second(task, row, change.who, change.seen or 0)
        else:
            before = Label(row, _class(task, old.label), old.who, old.at) if old else None
            answers.undo(task, row, change.who, change.seen or 0, before)
        return queue.next_for(task, change.tab, change.who, None if old else row)

    @app.post("/api/stored-answer")
    def get_stored_answer(change: Change, task: Current) -> Json | None:
        """From which a tab learns whether a `change` whose reply it lost was applied."""
        row = task.present_key(_key(change.row))
        stored = answers.find_own_answer(task, row, change.who, is_second=change.second)
        return {"label": stored.label, "at": stored.at} if stored else None

    @app.get("/api/rows/{row}")
    def show(row: str, task: Current) -> Json:
        _cells(task, row)
        return record(task, _key(row))

    @app.get("/api/rows/{row}/image")
    def image(row: str, task: Current) -> Response:
        try:
            content, kind = full_size(_picture(task, row), task.join.agreed.image)
        except UserError as error:
            log.warning("The labelling page cannot show an image. %s", error)
            raise
        return Response(content, media_type=kind)

    @app.get("/api/rows/{row}/depth")
    def depth(row: str, task: Current) -> Response:
        """A float32 for each pixel, or nothing where the image itself holds all there is."""
        values = at_full_depth(_picture(task, row), task.join.agreed.image)
        return Response(b"" if values is None else values.astype("<f4").tobytes())

    @app.get("/api/rows/{row}/why")
    def why(row: str, task: Current) -> Json:
        return insight.suggestion(task, _key(row))

    @app.get("/api/history")
    def labels(task: Current, who: str = "", skip: Annotated[int, Query(ge=0)] = 0) -> Json:
        return history(task, who, skip)

    @app.get("/api/site")
    def state(task: Current) -> Json:
        return insight.site_state(task)

    @app.exception_handler(UnreadableDataError)
    def explain_unreadable_data(request: Request, error: Exception) -> JSONResponse:
        log_unreadable_data(str(error))
        return JSONResponse({"detail": "The site’s file cannot be read for its last study."}, 503)

    @app.exception_handler(ConflictError)
    @app.exception_handler(UserError)
    @app.exception_handler(sqlite3.OperationalError)
    def explain_failure(request: Request, error: Exception) -> JSONResponse:
        return JSONResponse(
            {"detail": str(error)}, 409 if isinstance(error, ConflictError) else 503
        )

    app.mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True))
    return app


@contextmanager
def page_of(site: Site, listener: socket.socket, secret: str | None = None) -> Iterator[str]:
    """Serve the page for the length of the block, and give its address."""
    secret = secret or secrets.token_urlsafe(24)
    with listener, serving(guarded(labelling_app(site), secret), listener):
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/{secret}/"


@contextmanager
def site_page(site: Site, folder: SiteFolder, bind: str, port: int | None) -> Iterator[str]:
    """At the address that it had before if that is free, so that bookmarks outlive a restart."""
    before = urlsplit(folder.recall("page") or "")
    try:
        listener = listen(bind, port or before.port or 0)
    except UserError:
        listener = listen(bind, port or 0)
    with page_of(site, listener, before.path.strip("/")) as address:
        folder.remember("page", address)
        yield address


def _key(name: str) -> int:
    if (key := row_key(name)) is None:
        raise HTTPException(404, "There is no such row.")
    return key


def _cells(task: Task, name: str) -> Dataset:
    if (row := task.row(_key(name))) is None:
        raise HTTPException(404, "This row is no longer in the site’s file.")
    return row


def _picture(task: Task, name: str) -> Picture:
    if not task.join.agreed.features.grid:
        raise HTTPException(404, "This study has no images.")
    return cast(Picture, _cells(task, name)["image"].iloc[0])


def _class(task: Task, label: str | None) -> str | None:
    if label not in (None, *task.classes):
        raise HTTPException(422, f"'{label}' is not one of the study's classes.")
    return label
