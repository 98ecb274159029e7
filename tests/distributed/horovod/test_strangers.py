"""A process without the job's secret gets nothing from any socket of a job, and does not disturb it."""

import contextlib
import os
import pickletools
import re
import socket
import struct
import subprocess
import sys
from base64 import b64decode, b64encode
from pathlib import Path

import pytest

WAITING = 'say_ready(); wait_for("go")'


def store_of(rank):
    variables = rank.environ()
    address = variables["HOROVOD_GLOO_RENDEZVOUS_ADDR"], int(variables["HOROVOD_GLOO_RENDEZVOUS_PORT"])
    return address, variables["HOROVOD_STORE_TOKEN"]


def ask(stranger, address, *request):
    """The status and the body of the answer."""
    head, _, body = stranger.answer(stranger.connect(address, stranger.http(*request))).partition(b"\r\n\r\n")
    return int(head.split()[1]) if head else None, body


def test_a_training_job_listens_on_loopback_and_ignores_strangers(project, horovodrun, stranger):
    project.configure("""
        import os, pathlib, time
        distributed = {}
        pathlib.Path("pid" + os.environ["HOROVOD_RANK"]).write_text(str(os.getpid()))
        while os.environ["HOROVOD_RANK"] == "1" and not os.path.exists("join"):
            time.sleep(0.02)

        def startup_callback(config):
            pathlib.Path("joined").touch()
            while not os.path.exists("go"):
                time.sleep(0.02)
    """)
    job = horovodrun("-np", 2, sys.executable, "-m", "tfengine", "train", "config.py")
    job.wait_until(lambda: len(job.listening()) > 1)  # the store, and Gloo's socket for rank 1
    stranger.probe(while_joining := job.listening())
    Path("join").touch()
    job.wait_until(Path("joined").exists)
    stranger.probe(while_training := job.listening())
    assert {host for host, _ in while_joining + while_training} == {"127.0.0.1"}
    Path("go").touch()
    assert job.finish() == 0 and Path("out/model.002.index").exists(), job.output
    stranger.assert_got_nothing()


def test_the_store_opens_only_to_the_token(horovodrun, stranger):
    address, token = store_of(horovodrun("-np", 1, script=WAITING).rank(0))
    assert ask(stranger, address, "PUT", "/scope/key", token, b"the job's")[0] == 200
    for wrong in (None, stranger.WRONG, token[:-1], "ü"):
        for method in ("GET", "HEAD", "PUT", "DELETE"):
            status, body = ask(stranger, address, method, "/scope/key", wrong)
            assert status == 403 and b"job's" not in body
    assert ask(stranger, address, "GET", "/scope/key", token) == (200, b"the job's")


def test_gloo_waits_for_the_connection_with_the_ticket(horovodrun, stranger):
    """The test plays rank 1. It claims the highest port, which makes rank 0 the side that listens."""
    script = f"""
        if rank:
            {WAITING}
        else:
            from tfengine.backend import load_tensorflow, tune_process
            tune_process(), load_tensorflow()
            import horovod.tensorflow
            horovod.tensorflow.init()
    """
    job = horovodrun("-np", 2, script=script)
    store, token = store_of(job.rank(1))
    published = job.wait_until(lambda: ask(stranger, store, "GET", "/global/0", token)[1])
    listener, ticket = ("127.0.0.1", *struct.unpack("!H", published[2:4])), published[96:128]
    assert len(set(ticket)) > 16
    ask(stranger, store, "PUT", "/global/1", token, published[:2] + b"\xff\xff" + published[4:])
    stranger.connections.clear()
    stranger.probe([listener])
    for _ in range(200):  # more silent ones than Gloo keeps
        stranger.connect(listener)
    assert stranger.answer(stranger.connect(listener, ticket[:-1] + bytes([ticket[-1] ^ 1]))) == b""
    with socket.create_connection(listener, timeout=60) as peer:
        peer.sendall(ticket)
        assert peer.recv(1)  # rank 0 begins its barrier
        stranger.assert_got_nothing()


def test_the_elastic_launcher_unpickles_only_what_is_signed(horovodrun, stranger):
    """CVE-2024-10190."""
    Path("hosts.sh").write_text("#!/bin/sh\necho localhost:1\n")
    Path("hosts.sh").chmod(0o755)
    script = f"""
        from horovod.runner.elastic.worker import WorkerNotificationManager
        WorkerNotificationManager().init(nic=["lo"])  # sends the signed form of the request
        {WAITING}
    """
    job = horovodrun("-np", 1, "--host-discovery-script", "./hosts.sh", "--network-interface", "lo", script=script)
    address, token = store_of(job.rank(0))
    assert [host for host, _ in job.listening()] == ["127.0.0.1"] * 2
    for body in (b64encode(stranger.PICKLE), stranger.PICKLE, bytes(32) + stranger.PICKLE):  # with a sniffed token
        assert ask(stranger, address, "PUT", "/worker_addresses/localhost:0", token, body)[0] != 200
    stranger.probe(job.listening())
    Path("go").touch()
    assert job.finish() == 0, job.output
    stranger.assert_got_nothing()


@pytest.mark.parametrize("has_token", [False, True])
def test_a_function_and_its_results_cannot_be_swapped(horovodrun, stranger, has_token):
    """`horovod.run` hands them over through a second store. Rank 0's result is in it while rank 1 still works."""
    Path("caller.py").write_text("""if True:
        import horovod, json, os, sys, time
        def work():
            if os.environ["HOROVOD_RANK"] == "1":
                print(sys.argv[2], os.environ["HOROVOD_STORE_TOKEN"])
                while not os.path.exists("go"):
                    time.sleep(0.02)
            return os.environ["HOROVOD_RANK"]
        print(horovod.run(work, num_proc=2))
    """)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen([sys.executable, "caller.py"], **pipes) as caller, contextlib.ExitStack() as stack:
        stack.callback(Path("go").touch)
        port, token = caller.stdout.readline().partition(":")[2].split()
        address = ("127.0.0.1", int(port))
        while ask(stranger, address, "GET", "/runfunc_result/0", token)[0] != 200:
            assert caller.poll() is None
        stranger.probe([address])
        if has_token:
            ask(stranger, address, "PUT", "/runfunc_result/0", token, bytes(32) + stranger.PICKLE)
        stack.close()
        output = caller.communicate()[0]
    assert ("is not signed with this job's secret" in output) if has_token else (output == "['0', '1']\n")
    stranger.assert_got_nothing()


def test_the_services_of_several_hosts_ignore_strangers_and_no_command_line_has_a_secret(
    horovodrun, stranger, other_host, monkeypatch
):
    monkeypatch.setenv("TFENGINE_SECRET", "the user's own")
    Path("hold").touch()
    job = horovodrun("-np", 2, "-H", f"localhost:1,{other_host}:1", "--start-timeout", 120, "--verbose", script=WAITING)
    job.wait_until(lambda: len(job.listening()) == 2)  # the driver, and the task of this host
    stranger.probe(job.listening())
    visible = job.command_lines()
    os.remove("hold")
    variables = job.rank(1).environ()
    assert variables["TFENGINE_SECRET"] == "the user's own"
    assert variables["HOROVOD_JOB_SECRET"] == job.rank(0).environ()["HOROVOD_JOB_SECRET"]
    visible += [*job.command_lines(), Path("ssh.log").read_text()]
    Path("go").touch()
    assert job.finish() == 0, job.output
    stranger.assert_got_nothing()

    for name in ("HOROVOD_JOB_SECRET", "HOROVOD_STORE_TOKEN", "TFENGINE_SECRET"):
        assert variables[name] not in " ".join([*visible, job.output])
    pickles = [b64decode(word) for word in visible if word.startswith("gA")]
    values = [value for pickled in pickles for _, value, _ in pickletools.genops(pickled)]
    assert "ssh_port" in values and not any(isinstance(value, bytes) for value in values)  # settings, but no key


def test_each_job_has_a_new_secret(horovodrun, monkeypatch):
    secrets = ["inherited"]
    monkeypatch.setenv("HOROVOD_JOB_SECRET", "inherited")
    for _ in range(2):
        job = horovodrun("-np", 2, script='print(os.environ["HOROVOD_JOB_SECRET"])')
        assert job.finish() == 0
        secrets += set(re.findall(r":(\w{64})$", job.output, re.M))
    assert len(secrets) == len(set(secrets)) == 3
