// What a sweep, the reports and the daemon's memory cost on a node with many finished tasks.
import { execFileSync, spawnSync } from 'node:child_process';
import fs from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { CLI, MiB, residentBytes } from '../harness.mjs';
import { against, BenchNode, CROWD, crowdedNodes, inTurns, mib, seconds } from './fixtures.mjs';

/** By then two more passes have run, and the spare disk workers have ended. */
const SETTLE_MS = 21_000;
const PEAK_PROBE = `data:text/javascript,process.on('exit', () => console.error(process.resourceUsage().maxRSS))`;

export async function* benchScale(directory) {
  for (const node of crowdedNodes(directory)) {
    const task = node.layout.nameOf(CROWD / 2);
    const [du, sweep, explain, logs] = await inTurns(5, [
      () => seconds('du', '-s', node.root),
      ...[['sweep'], ['explain', task], ['logs', task]].map((args) => () => timeCommand(node, args)),
    ]);
    yield {
      what: `\`sweep\` over 100,000 tasks, ${node.name}`,
      measured: against(sweep, '`du -s`', du),
      target: '1.1 times',
      met: sweep <= 1.1 * du,
    };
    const report = Math.max(explain, logs);
    const peak = Math.max(peakOf(node, ['explain', task]), peakOf(node, ['logs', task]));
    yield {
      what: 'The slower of `explain` and `logs` among them',
      measured: `${against(report, '`du -s`', du)}; ${mib(peak)}`,
      target: '0.2 times, 90 MiB',
      met: report <= 0.2 * du && peak <= 90 * MiB,
    };
    yield await memoryRow(new BenchNode(directory, node.name).growTo(1000), node);
  }
}

export async function* benchMillion(directory) {
  const node = new BenchNode(directory, 'files');
  const results = [];
  for (const count of [CROWD, 10 * CROWD]) {
    node.growTo(count);
    const [sweep] = await inTurns(3, [() => timeCommand(node, ['sweep'])]);
    results.push({ sweep, ...(await memoryOf(node)) });
  }
  execFileSync('rm', ['-rf', node.directory]);
  const [small, large] = results;
  const growth = { time: large.sweep / small.sweep, memory: large.resident / small.resident };
  yield {
    what: '1,000,000 tasks, files',
    measured: `\`sweep\` ${large.sweep.toFixed(1)} s, ${growth.time.toFixed(1)} times that of 100,000; ${mib(large.resident)}, ${growth.memory.toFixed(1)} times`,
    target: '10 times',
    met: Math.max(growth.time, growth.memory) <= 10,
  };
}

function timeCommand(node, args) {
  return seconds(process.execPath, CLI, ...args, '--config', node.config);
}

function peakOf(node, args) {
  const { stderr } = spawnSync(process.execPath, ['--import', PEAK_PROBE, CLI, ...args, '--config', node.config]);
  return Number(String(stderr).trim().split('\n').at(-1)) * 1024;
}

async function memoryRow(small, large) {
  const [few, many] = [await memoryOf(small), await memoryOf(large)];
  large.configure({ http: { listen: '127.0.0.1:0' } });
  const serving = await memoryOf(large, () => visitPage(large));
  large.configure();
  const sizes = [few, many, serving].map(({ resident, peak }) => `${mib(resident)} (peak ${mib(peak)})`);
  return {
    what: 'Resident memory at 1,000 tasks, at 100,000, and serving the page',
    measured: sizes.join(', '),
    target: '90, 110 and 130 MiB',
    met: few.resident <= 90 * MiB && many.resident <= 110 * MiB && serving.resident <= 130 * MiB,
  };
}

async function memoryOf(node, meanwhile = () => sleep(SETTLE_MS)) {
  const daemon = await node.startDaemon();
  await meanwhile();
  const sizes = { resident: residentBytes(daemon.pid), peak: residentBytes(daemon.pid, 'VmHWM') };
  await daemon.stop();
  return sizes;
}

/** As one open browser does. */
async function visitPage(node) {
  const address = new URL(fs.readFileSync(`${node.directory}/.tasklogs/ui-address`, 'utf8').trim());
  const token = address.searchParams.get('token');
  for (let waitedMs = 0; waitedMs < SETTLE_MS; waitedMs += 3000) {
    const response = await fetch(address.origin, { headers: { authorization: `Bearer ${token}` } });
    if (!response.ok || !(await response.text()).includes('100,000')) {
      throw new Error(`the page answered ${response.status}, without its tasks`);
    }
    await sleep(3000);
  }
}
