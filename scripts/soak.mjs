// The daemon on a small disk, with tasks of several users that start, flood, rotate and end, while it is SIGKILLed
// at random. A second daemon over a share of the tasks is never killed, to show that nothing leaks.
import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { parseArgs } from 'node:util';
import {
  atExit,
  end,
  KiB,
  MiB,
  median,
  residentBytes,
  shell,
  startDaemon,
  temporaryDirectory,
  until,
  writeConfig,
} from './harness.mjs';

const minutes = Number(parseArgs({ options: { minutes: { type: 'string', default: '10' } } }).values.minutes);
if (!(minutes > 0) || process.geteuid() !== 0) {
  console.error('Usage, as root, which mounting a disk and being other users need: npm run soak -- --minutes N');
  process.exit(2);
}

const [RETAIN_BYTES, GUARANTEE_MS] = [64 * KiB, 15_000];
/** With no agent up, nothing stops a flood. One at a time on each disk, bounded so, cannot fill it in that gap. */
const [DISK_BYTES, FLOOD_BYTES] = [512 * MiB, 192 * MiB];
const USERS = [61_001, 61_002, 61_003];
const directory = temporaryDirectory('soak');
const endMs = Date.now() + minutes * 60_000;
const totals = { tasks: 0, checked: 0, floods: 0, agentKills: 0 };
const problems = [];
const between = (least, most) => least + Math.floor(Math.random() * (most - least + 1));
const numbers = (from, to) => Array.from({ length: to - from + 1 }, (_, n) => `${from + n}\n`).join('');
let serial = 0;

function createNode(name) {
  const disk = `${directory}/${name}`;
  fs.mkdirSync(disk);
  fs.writeFileSync(`${disk}.img`, '');
  fs.truncateSync(`${disk}.img`, DISK_BYTES);
  execFileSync('mkfs.ext4', ['-q', '-m', '0', '-b', '4096', `${disk}.img`]);
  execFileSync('mount', ['-o', 'loop', `${disk}.img`, disk]);
  atExit(() => execFileSync('umount', ['--lazy', disk]));
  const config = writeConfig(disk, {
    roots: [{ path: 'logs', seal: 'always' }],
    task: { fileLimit: '16MiB', allFilesLimit: '32MiB', retainSize: RETAIN_BYTES },
    node: { retainFor: '60s', guaranteeFor: `${GUARANTEE_MS}ms`, cumulativeLimit: '24MiB', minFreeSpace: '30%' },
    timing: { interval: '500ms', finishedAfter: '1s', killGrace: '1s' },
  });
  const onLine = ({ type, reason }) => {
    if (type) {
      totals[type] = (totals[type] ?? 0) + 1;
    }
    if (type === 'agent.error') {
      problems.push(`agent.error: ${reason}`);
    }
  };
  return { disk, start: () => startDaemon(config, onLine) };
}

function startTask({ disk }, script) {
  const [task, uid] = [`${disk}/logs/t${serial++}`, USERS[serial % USERS.length]];
  fs.mkdirSync(task);
  fs.chownSync(task, uid, uid);
  return Object.assign(shell(`set -e; ${script}`, task, { uid, gid: uid, mostBytes: FLOOD_BYTES }), { task });
}

async function wellBehaved(node) {
  const [count, rotations] = [between(100, 60_000), between(0, 2)];
  const parts = Array.from({ length: rotations + 1 }, (_, n) => [
    n < rotations ? `stdout.${n}` : 'stdout',
    n * count + 1,
    (n + 1) * count,
  ]);
  const write = ([name, from, to]) =>
    `exec >stdout; seq ${from} ${to}; sleep ${between(0, 15) / 10}; [ ${name} = stdout ] || mv stdout ${name}`;
  const { task, exited } = startTask(node, `exec 2>stderr; ${parts.map(write).join('; ')}`);
  const status = await exited;
  totals.tasks++;
  if (status !== 0) {
    problems.push(`${task} ended with ${status}`);
  }
  // Checked late in its guarantee, and without waiting here, so that tasks keep coming.
  return { checked: sleep(GUARANTEE_MS - 5000).then(() => parts.forEach((part) => check(task, ...part))) };
}

function check(task, name, from, to) {
  const whole = numbers(from, to);
  const text = fs.existsSync(`${task}/${name}`) ? fs.readFileSync(`${task}/${name}`, 'latin1') : '';
  const [, removed = 0, kept] = /^(?:\[tasklogs: (\d+) bytes removed\]\n)?(.*)$/s.exec(text);
  const isRight = whole.slice(Number(removed)) === kept && kept.length >= Math.min(whole.length, RETAIN_BYTES - 8);
  if (!isRight) {
    problems.push(`${task}/${name} lost bytes that it should have kept`);
  }
  totals.checked++;
}

async function flood(node) {
  const scripts = [
    'exec >stdout; yes || true',
    `trap '' TERM; exec >>stdout; yes || true`,
    'exec >stdout; rm stdout; yes || true',
    'for i in $(seq 16); do exec >stdout; head -c 8M /dev/zero; mv stdout stdout.$i; done',
  ];
  const child = startTask(node, `${scripts[between(0, scripts.length - 1)]}; sleep 30`);
  const status = await child.exited;
  totals.floods++;
  if (status !== 'SIGTERM' && status !== 'SIGKILL') {
    problems.push(`the flood ${child.task} ended with ${status}`);
  }
  await until('space to come back', () => fs.statfsSync(node.disk).bavail * 4096 > FLOOD_BYTES + 128 * MiB);
  await sleep(between(200, 2000));
}

async function repeat(work) {
  const results = [];
  while (Date.now() < endMs) {
    results.push(await work());
  }
  await Promise.all(results.map((result) => result?.checked));
}

const [shaken, steady] = ['shaken', 'steady'].map(createNode);
let [shakenAgent, steadyAgent] = await Promise.all([shaken.start(), steady.start()]);
const samples = [];
await Promise.all([
  ...[shaken, steady].flatMap((node) => [
    repeat(() => flood(node)),
    ...Array.from({ length: 6 }, () => repeat(() => wellBehaved(node))),
  ]),
  repeat(async () => {
    await sleep(between(100, 8000));
    if ((await end(shakenAgent)) !== 'SIGKILL') {
      problems.push('the agent ended by itself');
    }
    totals.agentKills++;
    shakenAgent = await shaken.start();
  }),
  repeat(async () => {
    await sleep(1000);
    samples.push({
      descriptors: fs.readdirSync(`/proc/${steadyAgent.pid}/fd`).length,
      bytes: residentBytes(steadyAgent.pid),
    });
  }),
]);

await until(
  'staged files to go',
  () => !execFileSync('find', [directory, '-ignore_readdir_race', '-name', '.tasklogs-[lcn]*']).length,
);
await Promise.all([shakenAgent.stop(), steadyAgent.stop()]);
// The second quarter, after warming up, against the last.
const quarter = (n, field) =>
  median(samples.slice((samples.length * n) / 4, (samples.length * (n + 1)) / 4).map((sample) => sample[field]));
const [descriptors, mib] = [
  [1, 3].map((n) => quarter(n, 'descriptors')),
  [1, 3].map((n) => Math.round(quarter(n, 'bytes') / MiB)),
];
if (descriptors[1] > descriptors[0] + 2) {
  problems.push('descriptors grew');
}
if (mib[1] > mib[0] * 1.1) {
  problems.push('memory grew');
}
console.log({ minutes, ...totals, descriptors: descriptors.join(' to '), residentMiB: mib.join(' to ') });
console.log(problems.length === 0 ? 'Clean.' : problems.slice(0, 50).join('\n'));
process.exitCode = problems.length === 0 ? 0 : 1;
