import fs from 'node:fs';
import { expect, test } from 'vitest';
import { loadConfig } from '../../agent/config/load.js';
import { DAY, HOUR, sandbox } from '../support/sandbox.js';

const property = (name: string, value: string, final = false) =>
  `<property><name> ${name} </name><value>${value}</value>${final ? '<final>true</final>' : ''}</property>`;
const xml = (...body: string[]) =>
  `<?xml version="1.0"?>\n<configuration xmlns:xi="http://www.w3.org/2001/XInclude">${body.join('\n')}</configuration>`;

function bareSandbox() {
  const box = sandbox();
  fs.rmSync(box.file);
  fs.rmSync(box.path('.tasklogs-root'));
  return box;
}

test('init shows what a first pass would remove, and marks the root only with --yes', () => {
  const box = bareSandbox();
  box.write('precious', { 'thesis.txt': 'x' }, 9 * DAY);
  expect(box.cli('init logs')).toMatchObject({
    status: 2,
    stdout: expect.stringMatching(/logs\.retired.*precious/),
    stderr: expect.stringContaining('--yes'),
  });
  expect([box.exists('.tasklogs-root'), box.exists(box.file)]).toEqual([false, false]);
  expect(box.cli('init logs --yes').status).toBe(0);
  expect([box.exists('.tasklogs-root'), box.list(), loadConfig(box.file).roots[0].path]).toEqual([
    true,
    ['precious'],
    box.root,
  ]);
  expect(box.cli('init other')).toMatchObject({ status: 2, stderr: expect.stringContaining('never overwritten') });
});

test('init marks a root that the configuration has already', () => {
  const box = sandbox();
  fs.rmSync(box.path('.tasklogs-root'));
  const before = box.read(box.file);
  expect(box.cli('init logs --pattern {job}/{task}').status).toBe(2);
  expect([box.cli('init logs').status, box.exists('.tasklogs-root'), box.read(box.file)]).toEqual([0, true, before]);
});

test("init reads a TaskTracker's XML as Hadoop does, and never uses an unresolved path", () => {
  const box = bareSandbox();
  box.write('../conf', {
    'core-site.xml': xml(
      property('hadoop.tmp.dir', '/data/${user.name}', true),
      '<xi:include href="none.xml"><xi:fallback/></xi:include>',
    ),
    'mapred-site.xml': xml(
      property('hadoop.tmp.dir', '/ignored'),
      property('mapred.userlog.retain.hours', '12'),
      '<xi:include href="more.xml"/>',
    ),
    'more.xml': xml(
      '<property name="mapreduce.job.userlog.retain.hours" value="0x30"/>',
      property('mapred.userlog.limit.kb', '100'),
      property('mapreduce.cluster.map.userlog.retain-size', '10000'),
    ),
  });
  expect(box.cli('init --hadoop-conf conf')).toMatchObject({
    status: 2,
    stderr: expect.stringContaining('-D hadoop.log.dir='),
  });
  expect(box.cli('init --hadoop-conf conf -D hadoop.log.dir=/nowhere')).toMatchObject({
    status: 2,
    stderr: expect.stringContaining('-D user.name='),
  });
  expect(box.cli('init --hadoop-conf conf -D hadoop.log.dir=/nowhere -D user.name=mr').status).toBe(0);
  expect(loadConfig(box.file)).toMatchObject({
    roots: [{ path: '/nowhere/userlogs', layout: 'hadoop', localDirs: ['/data/mr/mapred/local'] }],
    node: { retainFor: 48 * HOUR },
    task: { retainSize: 102_400, fileLimit: 2 ** 30 },
    map: { retainSize: 10_000 },
  });
});

test("init makes a root of each of YARN's log directories, and of Spark's work directory", () => {
  const box = bareSandbox();
  box.write('..', {
    'conf/yarn-site.xml': xml(
      property('yarn.nodemanager.log-dirs', '/nowhere/1/logs,\n  file:///nowhere/2/logs'),
      property('yarn.nodemanager.local-dirs', '/nowhere/local'),
    ),
    'spark/bin/spark-class': '',
    'spark/conf/spark-env.sh':
      '# SPARK_WORKER_DIR=/old\nBASE="$SPARK_HOME/data"\nexport SPARK_WORKER_DIR=${BASE}/work # comment\n',
  });
  expect(box.cli('init --hadoop-conf conf --spark-home spark').status).toBe(0);
  expect(loadConfig(box.file).roots).toMatchObject([
    { path: '/nowhere/1/logs', layout: 'yarn', localDirs: ['/nowhere/local'] },
    { path: '/nowhere/2/logs', layout: 'yarn' },
    { path: `${box.dir}/spark/data/work`, layout: 'spark' },
  ]);
});

test.for([
  ['cut short', '<configuration><property>'],
  ['an include from the network', xml('<xi:include href="http://127.0.0.1:1/a.xml"/>')],
  ['an include of itself', xml('<xi:include href="yarn-site.xml"/>')],
])('init refuses XML that is %s, and names the file', ([, text]) => {
  const box = bareSandbox();
  box.write('../conf', { 'yarn-site.xml': text });
  expect([box.cli('init --hadoop-conf conf'), box.exists(box.file)]).toMatchObject([
    { status: 2, stderr: expect.stringContaining('yarn-site.xml: ') },
    false,
  ]);
});
