import hashlib
import json
import shutil
from unittest.mock import patch

import huggingface_hub
import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from transformers import AutoModel, AutoTokenizer

from client_app.privacy.policy import Policy
from common.data.dataset import Table
from common.errors import UserError
from common.modalities import DINOV2, MINILM, MODALITIES
from common.modalities.embedding import embedder_for
from common.modalities.image.pictures import read_images
from common.modalities.pretrained import encoder_folder, encoder_name, weights_hash
from common.modalities.schema import ImageShape, Pretrained, Schema, Vocabulary
from common.modalities.text.embedding import Usage, usage_of
from common.study import Study
from tests.support import encoder_files, in_process, squares

CPU = torch.device("cpu")
FILLER = "The patient came in today and was seen by a nurse. " * 30


@pytest.fixture(scope="module")
def folder():
    return encoder_files(MINILM.name)


def of_texts(folder, texts, pinned=MINILM.weights_hash, cache=None):
    words = Vocabulary(columns=["note"], words=[], idf=[])
    encoder = Pretrained(width=384, weights_hash=pinned)
    schema = Schema(label="y", classes=["a", "b"], vocabulary=words, encoder=encoder)
    embedder = embedder_for(Study(encoder=str(folder)), schema, CPU, cache)
    return embedder.vectors(Table(pd.DataFrame({"note": texts}), ["note"]), schema)


def of_images(source):
    encoder_files(DINOV2.name)
    shape = ImageShape(channels=1, side=64, levels=[], encoder_side=56)
    encoder = Pretrained(width=1_152, weights_hash=DINOV2.weights_hash)
    schema = Schema(label="y", classes=["a", "b"], image=shape, encoder=encoder)
    table = Table(read_images(source, "all"), [])
    return embedder_for(Study(), schema, CPU).vectors(table, schema).astype(float)


def cosine(one, other):
    return one @ other / np.linalg.norm(one) / np.linalg.norm(other)


def test_a_long_note_is_read_whole_but_not_by_a_study_of_format_one(folder):
    notes = [FILLER + "High fever and vomiting.", FILLER + "Happy and healthy.", "Fever."]
    now, first = of_texts(folder, notes), of_texts(folder, notes, pinned=None)
    assert np.abs(now[0] - now[1]).max() > 0.1
    np.testing.assert_allclose(first[0], first[1], atol=1e-5)
    assert cosine(first[2], now[2]) > 0.999


def test_a_text_has_the_same_vector_in_any_company_and_is_encoded_once(folder, tmp_path):
    notes = ["fever", "cough", "a longer one, which would need padding", ""]
    together = of_texts(folder, notes, cache=tmp_path)
    np.testing.assert_allclose(of_texts(folder, notes[:1])[0], together[0], atol=1e-4)
    with patch("common.modalities.text.embedding.load_model", side_effect=AssertionError):
        assert np.array_equal(of_texts(folder, notes[::-1], cache=tmp_path), together[::-1])


def test_a_models_own_pooling_prefix_and_length_are_used(folder, tmp_path):
    own = shutil.copytree(folder, tmp_path / "encoder")
    (own / "1_Pooling/config.json").write_text('{"pooling_mode_cls_token": true}')
    prompting = {"prompts": {"note": "note: "}, "default_prompt_name": "note"}
    (own / "config_sentence_transformers.json").write_text(json.dumps(prompting))
    assert usage_of(own) == Usage(256, True, "note: ")
    tokens = AutoTokenizer.from_pretrained(own)("note: fever", return_tensors="pt")
    expected = AutoModel.from_pretrained(own)(**tokens).last_hidden_state[0, 0].detach().numpy()
    assert cosine(of_texts(own, ["fever"])[0], expected) > 0.999
    assert cosine(of_texts(folder, ["fever"])[0], expected) < 0.9


def test_an_images_vector_begins_with_the_models_own(tmp_path):
    pixels = squares(1, 56)[0][0]
    Image.fromarray(pixels).save(tmp_path / "a.png")
    scaled = (pixels[..., None] / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    model = AutoModel.from_pretrained(encoder_files(DINOV2.name))
    expected = model(torch.tensor(scaled).permute(2, 0, 1)[None].float()).pooler_output[0].detach()
    assert cosine(of_images(tmp_path)[0, :384], expected.numpy()) > 0.995


def test_every_page_counts_and_a_long_image_is_not_squeezed(tmp_path):
    first, second = map(Image.fromarray, squares(2, 56)[0])
    first.save(tmp_path / "1.png")
    second.save(tmp_path / "2.png")
    first.save(tmp_path / "3.tif", save_all=True, append_images=[second.copy()])
    first.resize((224, 56)).save(tmp_path / "4.png")
    one, two, both, long = of_images(tmp_path)
    np.testing.assert_allclose(both, (one + two) / 2, atol=0.05)
    assert cosine(one, long) < 0.95


def test_other_weights_than_the_studys_are_refused(folder):
    content = (folder / "model.safetensors").read_bytes()
    assert weights_hash(folder) == hashlib.sha256(content).hexdigest()
    with pytest.raises(UserError, match="are not the study's"):
        of_texts(folder, ["fever"], pinned="0" * 64)


def test_a_fetched_default_needs_no_allow_but_others_do(folder, tmp_path):
    status, out, _ = in_process(tmp_path, "fetch", MINILM.name, "--out", "here")
    assert (status, MINILM.weights_hash in out) == (0, True)
    for name in None, "none", DINOV2.name, str(tmp_path / "here"):
        Policy().require_consent(Study(encoder=name), has_peers=False)
    (tmp_path / "here/model.safetensors").write_bytes(b"other")
    for name in "someone/else", str(tmp_path / "here"):
        with pytest.raises(UserError, match="--allow"):
            Policy().require_consent(Study(encoder=name), has_peers=False)


@pytest.mark.parametrize(
    ("settings", "name"),
    [
        ({}, DINOV2.name),
        ({"epsilon": 1, "dp_sgd": True, "explain": False}, DINOV2.name),
        ({"encoder": "none"}, None),
        ({"model": "own:model"}, None),
        ({"model": "own:model", "encoder": "own/encoder"}, "own/encoder"),
        ({"network": "linear"}, None),
    ],
)
def test_which_encoder_a_study_gets(settings, name):
    assert encoder_name(Study(**settings), "image") == name


def test_a_failed_download_and_a_pickle_say_so(tmp_path):
    with pytest.raises(UserError, match=r"Cannot fetch the encoder.*fedlantern fetch"):
        encoder_folder("not a/valid/name")
    (tmp_path / "pytorch_model.bin").touch()
    with pytest.raises(UserError, match="pickles are not loaded"):
        encoder_folder(str(tmp_path))


@pytest.mark.parametrize("modality", [MODALITIES["text"], MODALITIES["image"]])
def test_a_default_encoders_stated_width_is_its_own(modality):
    name, _, width = modality.encoder
    encoder_files(name)
    assert modality.encoding.embedder(name, CPU, None).width == width


def test_a_download_gets_a_timeout_that_a_selector_accepts(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_ETAG_TIMEOUT", 1_500_000_000)
    (tmp_path / "model.safetensors").touch()
    with patch("huggingface_hub.snapshot_download", return_value=tmp_path):
        assert encoder_folder("publisher/encoder", tmp_path) == tmp_path
    assert 0 < huggingface_hub.constants.HF_HUB_ETAG_TIMEOUT * 1_000 < 2**31
