import fs from 'node:fs';
import { expect, test } from 'vitest';
import { freePort } from '../support/receiver.js';
import { isAlive, MiB, sandbox, until } from '../support/sandbox.js';
import { sparkHome } from './downloads.mjs';
import { answered, initWith, PATIENCE_MS, start } from './programs.js';

const JOB = `
import os, sys, time
from pyspark import SparkContext

flood, pid_file = sys.argv[1] == "flood", sys.argv[2]

def work(n):
    if flood:
        with open(pid_file, "w") as pids:
            pids.write(f"{os.getpid()} {os.getppid()}")
        for _ in range(3200):
            sys.stderr.write("y" * 65535 + "\\n")
        time.sleep(120)
    return n * 2

print("result", SparkContext().parallelize([21], 1).map(work).sum())
`;

test('Spark: a flooding executor and its Python workers die, and the worker runs the next job', async () => {
  const box = sandbox();
  const home = sparkHome();
  const [port, uiPort] = [await freePort(), await freePort()];
  box.write('..', { 'job.py': JOB, 'data.txt': 'not a log\n'.repeat(1000) });
  box.write('../work');
  initWith(box, ['--spark-home', home, '-D', `SPARK_WORKER_DIR=${box.dir}/work`], {
    task: { retainSize: '4KiB' },
    timing: { finishedAfter: '2s' },
  });
  const daemon = await box.daemon();
  const env = {
    SPARK_HOME: home,
    SPARK_LOCAL_IP: '127.0.0.1',
    SPARK_LOCAL_DIRS: `${box.dir}/tmp`,
    SPARK_MASTER_OPTS: '-Dspark.master.rest.enabled=false',
  };
  const master = `spark://127.0.0.1:${port}`;
  const sparkClass = (name: string, ...args: string[]) =>
    start(box, `${home}/bin/spark-class`, [`org.apache.spark.deploy.${name}`, '--host', '127.0.0.1', ...args], env);
  sparkClass('master.Master', '--port', String(port), '--webui-port', String(uiPort));
  await answered(`http://127.0.0.1:${uiPort}/json/`, (text) => text.includes('ALIVE'));
  const worker = sparkClass(
    'worker.Worker',
    '--webui-port',
    '0',
    '--cores',
    '1',
    '--work-dir',
    `${box.dir}/work`,
    master,
  );
  const settings = [
    'spark.task.maxFailures=1',
    'spark.ui.enabled=false',
    'spark.executorEnv.TASKLOGS_FILE_LIMIT=8MiB',
  ].flatMap((one) => ['--conf', one]);
  const submit = (mode: string) =>
    start(
      box,
      `${home}/bin/spark-submit`,
      ['--master', master, ...settings, '--files', 'data.txt', 'job.py', mode, `${box.dir}/pids`],
      env,
    );

  const flood = submit('flood');
  const kill = await daemon.event('task.killed', 4 * PATIENCE_MS);
  expect(kill).toMatchObject({ file: 'stderr', limitBytes: 8 * MiB });
  expect(box.read('../pids').split(' ').map(Number).map(isAlive)).toEqual([false, false]);
  expect(await flood.exit).not.toBe(0);

  const next = submit('quiet');
  expect([await next.exit, next.stdout, isAlive(worker.pid)]).toEqual([0, expect.stringContaining('result 42'), true]);
  await until(() => daemon.events('logs.truncated').some(({ task }) => task === kill.task));
  expect(box.read(kill.path, 'stderr')).toContain('over the fileLimit of 8 MiB');
  expect(fs.statSync(`${kill.path}/data.txt`).size).toBe(10_000);
  expect([daemon.events('task.killed').length, daemon.events('agent.error')]).toEqual([1, []]);
});
