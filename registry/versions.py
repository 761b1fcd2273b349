"""Registered versions, and the `champion` alias that says which one is in use."""

import os
import re

from mlflow import MlflowClient
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

import gpuboost
from gpuboost.errors import GPUBoostError, ModelFileError
from gpuboost.model import Model
from gpuboost.registry.flavor import load_model

CHAMPION = "champion"
REPLACED_TAG = "gpuboost.replaced"  # the version that was champion when this one was promoted
REGISTERED_URI = re.compile(r"models:/(?P<name>[^/]+)(?:@(?P<alias>[\w-]+)|/(?P<version>\d+|latest))")


class RegistryError(GPUBoostError):
    """The registry has no such model, version or alias."""


def champion(name: str) -> ModelVersion | None:
    version = _aliases(name).get(CHAMPION)
    return None if version is None else MlflowClient().get_model_version(name, version)


def promote(name: str, version: int | str) -> int:
    """Make `version` the champion, provided that it loads. No gate applies."""
    load_model(f"models:/{name}/{version}")
    crown(name, str(version))
    return int(version)


def rollback(name: str) -> int:
    """Give the alias back to the version that the champion replaced, and return that version."""
    current = champion(name)
    if current is None:
        raise RegistryError(f"{name!r} has no champion to roll back")
    previous = current.tags.get(REPLACED_TAG)
    if previous is None:
        raise RegistryError(f"version {current.version} of {name!r} replaced no other champion")
    load_model(f"models:/{name}/{previous}")
    client = MlflowClient()
    client.set_registered_model_alias(name, CHAMPION, previous)
    client.set_model_version_tag(name, current.version, "gpuboost.rolled_back_to", previous)
    return int(previous)


def crown(name: str, version: str) -> None:
    """Move the alias. The way back is written first, so a crash in between loses nothing."""
    client = MlflowClient()
    current = _aliases(name).get(CHAMPION)
    if current not in (None, version):
        client.set_model_version_tag(name, version, REPLACED_TAG, current)
    client.set_registered_model_alias(name, CHAMPION, version)


def pin(uri: str) -> tuple[str, str | None]:
    """A URI that will keep naming the model that `uri` names now, and its version if it is a registered one."""
    match = REGISTERED_URI.fullmatch(uri)
    if match is None:
        return uri, None
    name, alias, version = match.group("name", "alias", "version")
    if "latest" in (alias, version):
        version = str(max(int(one.version) for one in MlflowClient().get_registered_model(name).latest_versions))
    elif alias:
        version = _aliases(name).get(alias)
        if version is None:
            raise RegistryError(f"no version of {name!r} has the alias {alias!r}")
    return f"models:/{name}/{version}", version


def open_model(source: str) -> tuple[Model, str | None]:
    """The model in a file, in a folder or at an MLflow URI, and its version if it is a registered one."""
    if os.path.isfile(source):
        return gpuboost.load(source), None
    if ":" not in source and not os.path.exists(source):
        raise ModelFileError(f"there is no model at {source}")
    uri, version = pin(source)
    return load_model(uri), version


def _aliases(name: str) -> dict[str, str]:
    try:
        aliases = MlflowClient().get_registered_model(name).aliases
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
        return {}
    return {alias: str(version) for alias, version in aliases.items()}
