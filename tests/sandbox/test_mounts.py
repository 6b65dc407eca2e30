from acp_adapter.workspace.sandbox.mounts import Mounts
from acp_adapter.workspace.sandbox.policy import Place, SandboxPolicy


def test_overlays_go_around_mounts_and_leave_network_drives_alone(tmp_path):
    for name in ("a/x/y", "b/.c/x", "b/disk/x", "b/remote/x", "empty", "left/x"):
        (tmp_path / name).mkdir(parents=True)
    mounts = Mounts()
    mounts.types = {f"{tmp_path}/b/disk": "ext4", f"{tmp_path}/b/remote": "nfs"}
    pieces = mounts.pieces([f"{tmp_path}/a/x", str(tmp_path)], left_out=[f"{tmp_path}/left"])
    assert pieces == [f"{tmp_path}/{name}" for name in ("a", "b/.c", "b/disk")]


def test_an_overlay_neither_shows_what_is_hidden_nor_covers_the_project():
    places = [Place("/secret", "hidden"), Place("/project", "read"), Place("/project/here", "write")]
    policy = SandboxPolicy("/", places, confined=True)
    for folder in ("/other", "/secret", "/secret/deep", "/project/deep", "/project/here"):
        policy.close_sockets(folder, within=["/"])
    assert [place.path for place in policy.places if place.is_overlay] == ["/other"]
