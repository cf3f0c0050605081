import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import os from 'node:os';
import { expect, test } from 'vitest';
import { disk, fill } from '../support/disks.js';
import { attempt, marker, reusedJvm } from '../support/hadoop.js';
import { CLI, isAlive, jsonLines, MiB, sandbox, until } from '../support/sandbox.js';
import { hadoop3, mapReduce3 } from './downloads.mjs';
import { answered, buildJar, initWith, loopbackAddresses, PATIENCE_MS, start, writeXml } from './programs.js';

const OPENS = '--add-opens=java.base/java.lang=ALL-UNNAMED';

async function cluster(settings: object, box = sandbox()) {
  const classPath = `${box.dir}/conf:${hadoop3()}`;
  const addresses = await loopbackAddresses(
    ...['address', 'scheduler.address', 'resource-tracker.address', 'admin.address', 'webapp.address'].map(
      (key) => `yarn.resourcemanager.${key}`,
    ),
    ...['address', 'localizer.address', 'webapp.address'].map((key) => `yarn.nodemanager.${key}`),
  );
  writeXml(box, 'core-site.xml', { 'hadoop.tmp.dir': `${box.dir}/tmp` });
  writeXml(box, 'yarn-site.xml', {
    ...addresses,
    'yarn.resourcemanager.scheduler.class':
      'org.apache.hadoop.yarn.server.resourcemanager.scheduler.fifo.FifoScheduler',
    'yarn.nodemanager.log-dirs': `${box.dir}/disk1,${box.dir}/disk2`,
    'yarn.nodemanager.env-whitelist': 'JAVA_HOME,PATH,TEST_SANDBOX',
    'yarn.nodemanager.aux-services': 'mapreduce_shuffle',
    'yarn.nodemanager.aux-services.mapreduce_shuffle.class': 'NoShuffle',
    'yarn.nodemanager.vmem-check-enabled': false,
    'yarn.nodemanager.disk-health-checker.enable': false,
    'yarn.nodemanager.health-checker.interval-ms': 1000,
    'yarn.nodemanager.health-checker.script.path': process.execPath,
    'yarn.nodemanager.health-checker.script.opts': `${CLI},health,--format,hadoop,--config,${box.file}`,
    'yarn.log-aggregation-enable': true,
    'yarn.nodemanager.remote-app-log-dir': `${box.dir}/aggregated`,
  });
  writeXml(box, 'mapred-site.xml', {
    'mapreduce.framework.name': 'yarn',
    'mapreduce.application.classpath': `${box.dir}/conf:${mapReduce3()}`,
    'yarn.app.mapreduce.am.staging-dir': `${box.dir}/staging`,
    'yarn.app.mapreduce.am.command-opts': OPENS,
    'yarn.app.mapreduce.am.job.client.port-range': '',
    'yarn.app.mapreduce.am.webapp.port-range': '',
    'mapreduce.jobhistory.address': '',
  });
  for (const name of ['disk1', 'disk2']) {
    box.write(`../${name}`);
  }
  initWith(box, ['--hadoop-conf', 'conf'], settings);
  const JAVA_HOME = fs
    .realpathSync(execFileSync('sh', ['-c', 'command -v java'], { encoding: 'utf8' }).trim())
    .replace('/bin/java', '');
  const java = (main: string, args: string[] = [], more = '') =>
    start(box, 'java', [OPENS, '-cp', classPath + more, main, ...args], { JAVA_HOME });
  const daemon = await box.daemon();
  const resourceManager = java('org.apache.hadoop.yarn.server.resourcemanager.ResourceManager');
  const nodeIs = (state: string) =>
    answered(
      `http://${addresses['yarn.resourcemanager.webapp.address']}/ws/v1/cluster/nodes`,
      (text) => text.includes(state) && text,
    );
  await Promise.race([nodeIs('nodes'), resourceManager.exit.then(() => expect.unreachable())]);
  const nodeManager = java(
    'org.apache.hadoop.yarn.server.nodemanager.NodeManager',
    [],
    `:${buildJar(box, hadoop3(), 'NoShuffle')}`,
  );
  await Promise.race([nodeIs('"RUNNING"'), nodeManager.exit.then(() => expect.unreachable())]);
  /** Waits until YARN has uploaded a job's logs, and returns their size. */
  const aggregatedBytes = async () => {
    const args = [`${box.dir}/aggregated`, '-type', 'f', '-not', '-name', '*.tmp', '-not', '-name', '.*'];
    const find = () => execFileSync('find', [...args, '-printf', '%s'], { encoding: 'utf8' });
    return Number(await until(find, PATIENCE_MS));
  };
  const runJob = (orders: string, ...options: string[]) => {
    box.write('..', { orders });
    return java('LogJob', [`${box.dir}/orders`, ...options], `:${buildJar(box, hadoop3())}`);
  };
  return { box, daemon, java, nodeManager, nodeIs, runJob, aggregatedBytes };
}

test('YARN: a flooding container dies at its job.xml limit, its sibling finishes, and the note is aggregated', async () => {
  const { box, daemon, java, nodeManager, runJob, aggregatedBytes } = await cluster({
    task: { retainSize: '1KiB' },
    timing: { finishedAfter: '5s' },
  });
  const job = runJob('flood\n2000\n', 'tasklogs.map.fileLimit=8MiB', 'tasklogs.reduce.fileLimit=1MiB');
  const kill = await daemon.event('task.killed', 4 * PATIENCE_MS);
  expect(kill).toMatchObject({ user: os.userInfo().username, file: 'stdout', limitBytes: 8 * MiB });
  expect(jsonLines(box.cli(['explain', kill.task, '--json']).stdout)[0].held).toContain('still on the node');
  await job.exit;

  await aggregatedBytes();
  const logs = java('org.apache.hadoop.yarn.client.cli.LogsCLI', ['-applicationId', kill.job]);
  await logs.ended();
  expect(logs.stdout).toMatch(
    /LogType:stderr[^]*killed: stdout is .* over the fileLimit of 8 MiB\. Log less, or raise the limit, which is the job's tasklogs.map.fileLimit/,
  );
  expect(logs.stdout).toMatch(/_m_00000\d_0 0\n[^]*_m_00000\d_0 1999\n/);
  expect(logs.stdout).toMatch(/Completed Maps|TaskAttempt Transitioned from \w+ to SUCCEEDED/);
  expect([isAlive(nodeManager.pid), daemon.events('task.killed').length, daemon.events('agent.error')]).toEqual([
    true,
    1,
    [],
  ]);
});

test('YARN: a trimmed log is aggregated at about the size of its data', async () => {
  const { daemon, runJob, aggregatedBytes } = await cluster({
    task: { fileLimit: '8MiB', retainSize: '1MiB', onLimit: 'trim' },
    timing: { finishedAfter: '30s' },
  });
  // About 90 MiB.
  const job = runJob('2000000\n');
  await job.exit;
  expect(job.stdout).toMatch(/_m_000000_0 SUCCEEDED/);
  expect(daemon.events('task.trimmed')).not.toEqual([]);
  const bytes = await aggregatedBytes();
  expect(bytes).toBeGreaterThan(MiB);
  expect(bytes).toBeLessThan(10 * MiB);
});

test('YARN: disks 89% full of other data cost no container, and full ones make the node unhealthy', async (context) => {
  const box = sandbox();
  const disks = ['disk1', 'disk2'].map((name) => disk(box, context, 'tmpfs', { name, mib: 200 }));
  for (const directory of disks) {
    fill(directory, 22 * MiB);
  }
  const defaults = { minFreeSpace: undefined, minFreeInodes: undefined, cumulativeLimit: undefined };
  const { daemon, nodeIs, runJob } = await cluster({ node: defaults }, box);
  expect(box.cli('health --format hadoop').stdout).toMatch(/^WARNING .*minFreeSpace/);
  const job = runJob('2000\n2000\n');
  await job.exit;
  expect(job.stdout.match(/_m_00000\d_\d \w+/g).sort()).toEqual(['_m_000000_0 SUCCEEDED', '_m_000001_0 SUCCEEDED']);
  expect(daemon.events('task.killed')).toEqual([]);

  for (const directory of disks) {
    fill(directory);
  }
  expect(await nodeIs('"UNHEALTHY"')).toMatch(/ERROR tasklogs: the disk of /);
  for (const directory of disks) {
    fs.rmSync(`${directory}/other-data`);
  }
  await nodeIs('"RUNNING"');
});

test("Hadoop 3's TaskLog.Reader returns each attempt's own tail after truncation", async () => {
  const box = sandbox();
  box.root = `${box.dir}/userlogs`;
  box.configure({ layout: 'hadoop', task: { retainSize: 150 } });
  reusedJvm(box, ['A'.repeat(200), 'B'.repeat(100), 'C'.repeat(225)]);
  await box.pass();
  const read = (n: number) =>
    execFileSync(
      'java',
      [`-Dhadoop.log.dir=${box.dir}`, '-cp', hadoop3(), `${import.meta.dirname}/java/ReadLog.java`, attempt(n)],
      { encoding: 'utf8', stdio: 'pipe', timeout: PATIENCE_MS },
    );
  expect([0, 1, 2].map(read)).toEqual([marker(50) + 'A'.repeat(150), 'B'.repeat(100), marker(75) + 'C'.repeat(150)]);
});
