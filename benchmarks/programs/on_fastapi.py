"""A route that checks nothing and counts nothing."""

import os

from fastapi import FastAPI, Request, Response
from model import Model

app, model = FastAPI(), Model(os.environ["BENCH_MODEL"])


@app.post("/predict")
async def predict(request: Request) -> Response:
    return Response(model.run([await request.body()])[0])


@app.get("/ready")
async def ready() -> None:
    pass
