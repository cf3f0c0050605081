// A search of the archive on a real HDFS, against listing the flat directory with Hadoop's own client.
import { spawnSync } from 'node:child_process';
import { once } from 'node:events';
import fs from 'node:fs';
import net from 'node:net';
import { createInterface } from 'node:readline';
import { fileURLToPath } from 'node:url';
import { hadoop3 } from '../../test/cluster/downloads.mjs';
import { end, start } from '../harness.mjs';
import { fileNames, median, run, USER } from './history-jobs.mjs';

const SERVER = fileURLToPath(new URL('../../test/cluster/java/Hdfs.java', import.meta.url));

export async function benchHdfs({ directory, cli, jobs, jobsPerDay }) {
  const what = `history search by user on HDFS, ${jobs.toLocaleString('en-US')} jobs`;
  const target = 'at least 10x as fast as hadoop fs -ls';
  if (['javac', 'mvn'].some((program) => spawnSync(program, ['-version']).error)) {
    return { what, measured: 'not run: it needs a JDK and Maven', target, met: false };
  }
  const config = await configure(directory);
  const java = ['--add-opens=java.base/java.lang=ALL-UNNAMED', '-cp', `${directory}:${hadoop3()}`];
  const server = start('java', [...java, SERVER], { stdio: ['pipe', 'pipe', 'ignore'] });
  try {
    const lines = createInterface(server.stdout)[Symbol.asyncIterator]();
    await expectDone(lines);
    const names = Array.from({ length: jobs }, (_, serial) => fileNames(serial, jobsPerDay)).flat();
    fs.writeFileSync(`${directory}/names`, names.map((name) => `/flat/${name}\n`).join(''));
    server.stdin.write(`touch-all\t${directory}/names\n`);
    await expectDone(lines);

    const history = (...args) => run(process.execPath, [cli, 'history', ...args, '--json', '--config', config]);
    const listing = median(() => run('java', [...java, 'org.apache.hadoop.fs.FsShell', '-ls', '/flat']));
    const add = history('add', '--by-finish-date', 'hdfs:///flat');
    const search = median(() => history('search', '--user', USER));
    const listed = listing.stdout.split(`-${USER}-`).length - 1;
    if (search.lines !== listed) {
      throw new Error(`search found ${search.lines} jobs, and the listing ${listed}`);
    }
    const ratio = listing.seconds / search.seconds;
    const times = `${search.seconds.toFixed(2)} s; hadoop fs -ls ${listing.seconds.toFixed(2)} s (${ratio.toFixed(1)}x)`;
    return { what, measured: `${times}; the import took ${add.seconds.toFixed(0)} s`, target, met: ratio >= 10 };
  } finally {
    await end(server);
  }
}

/** Returns the path of our own configuration. */
async function configure(directory) {
  const values = {
    'fs.defaultFS': `hdfs://127.0.0.1:${await freePort()}`,
    'dfs.namenode.http-address': `127.0.0.1:${await freePort()}`,
    'hdfs.minidfs.basedir': `${directory}/dfs`,
    'hadoop.tmp.dir': `${directory}/tmp`,
    'dfs.replication': 1,
  };
  const properties = Object.entries(values).map(
    ([name, value]) => `<property><name>${name}</name><value>${value}</value></property>`,
  );
  const history = { incoming: 'hdfs:///incoming', done: 'hdfs:///done', hdfs: { hadoopConf: '.' } };
  fs.mkdirSync(directory, { recursive: true });
  fs.writeFileSync(`${directory}/core-site.xml`, `<configuration>${properties.join('')}</configuration>`);
  fs.copyFileSync(`${directory}/core-site.xml`, `${directory}/hdfs-site.xml`);
  fs.writeFileSync(`${directory}/log4j.properties`, 'log4j.threshold=OFF\n');
  fs.writeFileSync(`${directory}/agent.config.json`, JSON.stringify({ history }));
  return `${directory}/agent.config.json`;
}

async function expectDone(lines) {
  for (let line = await lines.next(); line.value !== 'done 0'; line = await lines.next()) {
    if (line.done) {
      throw new Error('the MiniDFSCluster has ended');
    }
  }
}

async function freePort() {
  const server = net.createServer();
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const { port } = server.address();
  await once(server.close(), 'close');
  return port;
}
