"""horovodrun starts its processes through our keeper, lets them stop on a signal, and ends with their status."""

from tfengine.distributed.horovod_install.patches.patch import Replace, add_module, import_module

_LAUNCH = "horovod/runner/launch.py"
_GLOO_RUN = "horovod/runner/gloo_run.py"
_DRIVER = "horovod/runner/driver/driver_service.py"

PATCHES = (
    *map(add_module, ("keeper", "processes", "job", "launching")),
    import_module(_LAUNCH, "launching", before="from horovod.runner.driver import"),
    Replace(_LAUNCH, "gloo_run(settings, nics, env,", "launching.run_ranks(settings, nics, env,"),
    Replace(_LAUNCH, "\n    _run(args)", "\n    launching.as_command(lambda: _run(args), verbose=args.verbose)"),
    import_module(_DRIVER, "launching", before="from horovod.runner.task import"),
    Replace(_DRIVER, "    _launch_task_servers(", "    launching.start_tasks("),
    import_module(_GLOO_RUN, "launching", before="from horovod.runner.driver import"),
    Replace(
        _GLOO_RUN,
        "= _create_elastic_worker_fn(exec_command, run_command, env, event)",
        "= launching.elastic_rank_runner(settings, nics, env, server_ip, global_rendezv_port, command, event)",
    ),
    # Gloo is always built, and is the default: all of the above is lost under MPI. Horovod would import TensorFlow
    # twice to find out what is built.
    Replace(
        _LAUNCH,
        "    if use_gloo:",
        "    if not use_mpi and not use_jsrun:\n        gloo_run()\n    elif use_gloo:",
    ),
    Replace(_LAUNCH, "not gloo_built(verbose=(settings.verbose >= 2))", "False"),
    Replace(_LAUNCH, "be the default if Horovod was not built with MPI support.", "be the default."),
    Replace(_LAUNCH, "be the default if Horovod was built with MPI support.", "start mpirun."),
)
