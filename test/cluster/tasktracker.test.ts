import { expect, test } from 'vitest';
import { isAlive, MiB, sandbox, until } from '../support/sandbox.js';
import { hadoop1 } from './downloads.mjs';
import { answered, buildJar, initWith, loopbackAddresses, PATIENCE_MS, start, writeXml } from './programs.js';

test('Hadoop 1.2.1: the servlet shows each attempt of a reused JVM its own tail, and a flood is killed', async () => {
  const box = sandbox();
  const jars = hadoop1();
  const addresses = await loopbackAddresses(
    'mapred.job.tracker',
    'mapred.job.tracker.http.address',
    'mapred.task.tracker.http.address',
  );
  writeXml(box, 'core-site.xml', { 'hadoop.tmp.dir': `${box.dir}/tmp` });
  writeXml(box, 'mapred-site.xml', {
    ...addresses,
    'slave.host.name': '127.0.0.1',
    'mapred.local.dir': `${box.dir}/local1,${box.dir}/local2`,
    'mapred.tasktracker.map.tasks.maximum': 1,
    'mapred.job.reuse.jvm.num.tasks': -1,
    'mapreduce.job.committer.setup.cleanup.needed': false,
  });
  box.write('../hadoop-logs/userlogs');
  const logDir = `hadoop.log.dir=${box.dir}/hadoop-logs`;
  initWith(box, ['--hadoop-conf', 'conf', '-D', logDir], {
    map: { retainSize: '2KiB' },
    timing: { finishedAfter: '3s' },
  });
  const daemon = await box.daemon();
  const classPath = `${box.dir}/conf:${buildJar(box, jars)}:${jars}`;
  const java = (main: string, ...args: string[]) =>
    start(box, 'java', [`-D${logDir}`, '-cp', classPath, main, ...args]);
  java('org.apache.hadoop.mapred.JobTracker');
  await answered(`http://${addresses['mapred.job.tracker.http.address']}/jmx`, (text) => text.includes('JobTracker'));
  const tracker = java('org.apache.hadoop.mapred.TaskTracker');

  box.write('..', { three: '1000\n1000\n1000\n', one: 'flood\n' });
  const reused = java('LogJob', `${box.dir}/three`);
  await reused.ended();
  const attempts = reused.stdout.match(/attempt_\S+_m_00000[0-2]_0(?= SUCCEEDED)/g);
  expect(attempts).toHaveLength(3);
  await until(
    () => daemon.events('logs.truncated').find(({ reason }) => /stdout.* of each of \d attempts/.test(reason)),
    PATIENCE_MS,
  );
  for (const attempt of attempts) {
    const url = `http://${addresses['mapred.task.tracker.http.address']}/tasklog?plaintext=true&filter=stdout&attemptid=${attempt}`;
    const text = await (await fetch(url)).text();
    expect(text).toMatch(
      new RegExp(`^\\[tasklogs: \\d+ bytes removed\\]\\n(${attempt} \\d+\\n){45,}${attempt} 999\\n$`),
    );
  }

  const flood = java('LogJob', `${box.dir}/one`, 'tasklogs.map.fileLimit=8MiB');
  const kill = await daemon.event('task.killed', PATIENCE_MS);
  expect(kill.limitBytes % (8 * MiB)).toBe(0);
  await flood.ended();
  expect(flood.stdout).toMatch(/_m_000000_0 (TIP)?FAILED/);
  expect([isAlive(tracker.pid), daemon.events('agent.error')]).toEqual([true, []]);
});
