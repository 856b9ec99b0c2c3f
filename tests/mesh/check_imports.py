"""The module may import only what the oldest supported Envoy links. `make test-mesh` runs this."""

import io

from harness import signalbox

IMPORT_SECTION = 2
# What Envoy 1.36 links, from proxy-wasm-cpp-host's exports.h. Later versions link more, and so would hide a new import.
WASI_OF_1_36 = {
    *["args_get", "args_sizes_get", "environ_get", "environ_sizes_get", "clock_time_get", "random_get"],
    *["fd_write", "fd_read", "fd_seek", "fd_close", "fd_fdstat_get", "fd_fdstat_set_flags"],
    *["fd_prestat_get", "fd_prestat_dir_name", "path_open", "poll_oneoff", "proc_exit", "sched_yield"],
}


def imports(module):
    def number():
        (byte,) = stream.read(1)
        return byte if byte < 0x80 else byte & 0x7F | number() << 7

    stream = io.BytesIO(module[8:])
    while number() != IMPORT_SECTION:
        stream.read(number())
    number()
    for _ in range(number()):
        yield stream.read(number()).decode(), stream.read(number()).decode()
        kind, _type = number(), number()
        assert kind == 0, "only functions are imported"


def test_the_module_imports_no_wasi_function_that_envoy_1_36_lacks(tmp_path):
    assert signalbox("package", tmp_path).returncode == 0
    wanted = list(imports((tmp_path / "plugin.wasm").read_bytes()))
    wasi = {name for module, name in wanted if module == "wasi_snapshot_preview1"}
    assert "fd_write" in wasi and wasi <= WASI_OF_1_36
    assert all(module == "env" and name.startswith("proxy_") for module, name in wanted if name not in wasi)
