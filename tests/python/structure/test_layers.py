"""Who may include whom. The order of the layers is read from docs/architecture.md."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[3]
HEADERS = ROOT / "include" / "memlane"

_TABLE = (ROOT / "docs" / "architecture.md").read_text().split("## Layers")[1].split("\n## ")[0]
LAYERS = re.findall(r"^\| `((?:src/)?\w+)/` \|", _TABLE, re.MULTILINE)[::-1]  # Lowest first.

# Each header of the host API belongs to the layer that implements it.
HEADERS_OF = {
    "src/base": "error export detail/address_range detail/parallel detail/settings",
    "src/device": "device stream detail/peers",
    "src/sync": "detail/custody",
    "src/origin": "scope detail/origin",
    "src/pool": "pool recording detail/buffer_watch detail/bulk_allocations detail/dry_pool detail/residency detail/validate",
    "src/transfer": "pattern raw scoped_pin task transfer_settings detail/task_group",
    "src/memory": "any_tensor batch device_memory element_type file_batch growable_memory "
    "evictable_memory memory_resource memory_view strided_view tensor tensor_view detail/shape",
    "src/sharing": "memlane sharing detail/sharing",
    "src/safetensors": "safetensors",
    "src/integrations": "detail/framework detail/parking detail/round_trips detail/streaming",
}
LAYER_OF_HEADER = {
    HEADERS / f"{name}.hpp": layer for layer, names in HEADERS_OF.items() for name in names.split()
}
C_HEADER = HEADERS / "memlane.h"
CUDA = re.compile(r"cuda|cub/|thrust/|rmm/|nvrtc")


def sources(folder):
    found = sorted(each for each in folder.rglob("*") if each.suffix in (".hpp", ".cpp", ".cu"))
    assert found, folder
    return found


def includes(source):
    return re.findall(r'^\s*#\s*include\s*([<"][^>"]+)', source.read_text(), re.MULTILINE)


def is_apart(header):
    return header.relative_to(HEADERS).parts[0] in ("adaptors", "smem", "smem.hpp")


def layer_of(path):
    if path == C_HEADER:
        return "src/c"
    if path.is_relative_to(HEADERS):
        return LAYER_OF_HEADER[path]
    return next(layer for layer in LAYERS if path.is_relative_to(ROOT / layer))


def own_includes(source):
    """The project's files that it includes."""
    for each in includes(source):
        if each.startswith("<memlane/"):
            yield ROOT / "include" / each[1:]
        elif each.startswith('"'):
            places = (source.parent / each[1:], ROOT / "src" / each[1:])
            yield next(place for place in places if place.exists()).resolve()


def offences(files, is_wrong):
    return [
        f"{file.relative_to(ROOT)} includes {each[1:]}"
        for file in files
        for each in includes(file)
        if is_wrong(each)
    ]


def test_every_folder_and_header_has_a_layer():
    folders = {f"src/{each.name}" for each in (ROOT / "src").iterdir() if each.is_dir()}
    assert folders | {"python"} == set(LAYERS)
    assert {each for each in sources(HEADERS) if not is_apart(each)} == set(LAYER_OF_HEADER)


def test_no_layer_includes_a_higher_one():
    upward = [
        f"{source.relative_to(ROOT)} includes {included.relative_to(ROOT)}"
        for source in (*sources(ROOT / "src"), *LAYER_OF_HEADER)
        for included in own_includes(source)
        if LAYERS.index(layer_of(included)) > LAYERS.index(layer_of(source))
    ]
    assert upward == []


def test_the_bindings_reach_the_library_only_through_its_headers():
    inner = [
        f"{source.relative_to(ROOT)} includes {included.relative_to(ROOT)}"
        for source in sources(ROOT / "python")
        for included in own_includes(source)
        if included.is_relative_to(ROOT / "src") and layer_of(included) != "src/trace"
    ]
    assert inner == []


def test_the_c_api_uses_only_the_public_headers():
    allowed = (HEADERS, ROOT / "src" / "c")
    included = {each for source in sources(ROOT / "src" / "c") for each in own_includes(source)}
    assert [each for each in included if each.parent not in allowed] == []


def test_public_headers_include_nothing_of_src():
    def is_private(name):
        return name.startswith('"') or (ROOT / "src" / name[1:]).is_file()

    assert offences(sources(HEADERS), is_private) == []


def test_the_host_api_includes_only_itself_and_the_standard_library():
    def is_foreign(name):
        is_own = ROOT / "include" / name[1:] in LAYER_OF_HEADER
        return not (is_own or re.fullmatch(r"<[a-z_]+", name))

    assert offences(LAYER_OF_HEADER, is_foreign) == []


def test_only_the_cuda_backend_includes_cuda():
    backend = ROOT / "src" / "device" / "cuda"
    others = [each for each in sources(ROOT / "src") if not each.is_relative_to(backend)]
    assert offences(others, lambda name: name.startswith("<") and CUDA.match(name, 1)) == []


def test_smem_uses_nothing_else_of_memlane():
    def is_outside(name):
        return name.startswith("<memlane/") and not name.startswith("<memlane/smem/")

    assert offences([HEADERS / "smem.hpp", *sources(HEADERS / "smem")], is_outside) == []


def test_one_header_gives_the_whole_host_api():
    whole = HEADERS / "memlane.hpp"
    public = {each for each in LAYER_OF_HEADER if each.parent == HEADERS}
    other_library = HEADERS / "safetensors.hpp"
    assert public - {whole, other_library, HEADERS / "export.hpp"} == set(own_includes(whole))
