// The four steps at work on real files and processes, with small limits, in a temporary directory.
import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import {
  CLI,
  end,
  HOUR,
  MiB,
  shell,
  startDaemon,
  temporaryDirectory,
  until,
  writeConfig,
  writeFiles,
} from './harness.mjs';

const directory = temporaryDirectory('demo');
const config = writeConfig(directory, {
  roots: [
    { path: 'tasks', seal: 'always' },
    { path: 'userlogs', layout: 'hadoop' },
  ],
  task: { fileLimit: '64MiB', retainSize: '4MiB' },
  map: { retainSize: 150 },
  node: { cumulativeLimit: '7MiB', minFreeSpace: 'off', minFreeInodes: 'off' },
  timing: { interval: '500ms', finishedAfter: '500ms' },
});
const heading = (text) => console.log(`\n== ${text}\n`);
const tasklogs = (...args) => {
  console.log(`$ tasklogs ${args.join(' ')}`);
  execFileSync(process.execPath, [CLI, '--config', config, ...args], { stdio: 'inherit' });
  console.log();
};

const attempts = [0, 1, 2].map((n) => `attempt_202601010000_0001_m_00000${n}_0`);
const written = ['A'.repeat(200), 'B'.repeat(100), 'C'.repeat(225)];
const indexOf = (attempt) => `${directory}/userlogs/${attempt}/log.index`;
const showIndexes = () =>
  attempts.forEach((attempt) =>
    console.log(`  ${attempt}  ${/syslog.*/.exec(fs.readFileSync(indexOf(attempt), 'utf8'))}`),
  );
attempts.forEach((attempt, n) => {
  const index = `LOG_DIR:${attempts[0]}\nstdout:0 0\nstderr:0 0\nsyslog:${written.slice(0, n).join('').length} ${written[n].length}\n`;
  const logs = n === 0 ? { stdout: '', stderr: '', syslog: written.join('') } : {};
  writeFiles(`${directory}/userlogs/${attempt}`, { ...logs, 'log.index': index }, { ageMs: 60_000 });
});
for (const [task, hours] of Object.entries({ 'two-days-old': 48, 'this-morning': 8, 'an-hour-ago': 1 })) {
  writeFiles(`${directory}/tasks/${task}`, { stdout: 'some output\n'.repeat(MiB / 3) }, { ageMs: hours * HOUR });
}

heading('Three old tasks of 4 MiB, and a JVM that wrote three attempts into one syslog');
showIndexes();
heading('One pass retires (1), truncates (2), and evicts down to 7 MiB (4)');
tasklogs('sweep');
heading("The JVM's indexes now, and its last attempt read through them");
showIndexes();
tasklogs('logs', attempts[2], 'syslog');

heading('The daemon kills a flood at 64 MiB (3), and its neighbour lives');
const events = [];
const daemon = await startDaemon(config, (line) => events.push(line));
for (const task of ['neighbour', 'flood']) {
  fs.mkdirSync(`${directory}/tasks/${task}`);
}
const neighbour = shell(
  'exec >stdout; for i in $(seq 300); do echo working; sleep 0.1; done',
  `${directory}/tasks/neighbour`,
);
const flood = shell('exec yes >stdout 2>stderr', `${directory}/tasks/flood`, { mostBytes: 1024 * MiB });
console.log(`"yes" ended on ${await flood.exited}.\n`);
await until(
  'the flood to be cut',
  () => events.some(({ type, task }) => type === 'logs.truncated' && task === 'flood'),
  15_000,
);
tasklogs('logs', 'flood', 'tasklogs.txt');
tasklogs('events', '--task', 'flood');
tasklogs('status');

const wentWell =
  neighbour.exitCode === null && neighbour.signalCode === null && events.some(({ type }) => type === 'task.killed');
await Promise.all([end(neighbour), daemon.stop()]);
if (!wentWell) {
  throw new Error('the flood was not killed, or its neighbour was');
}
