/** Every query of the dashboard, run by a real Prometheus that scrapes a small fleet. */
import { once } from 'node:events';
import fs from 'node:fs';
import http from 'node:http';
import type { AddressInfo } from 'node:net';
import { expect, onTestFinished, test, vi } from 'vitest';
import { freePort } from '../support/receiver.js';
import { HOUR, MiB, type Sandbox, sandbox, until } from '../support/sandbox.js';
import { PROJECT } from './build.js';

const read = (name: string) => fs.readFileSync(`${PROJECT}/scripts/${name}`, 'utf8');
const dashboard = JSON.parse(read('tasklogs.dashboard.json'));
const VARIABLES = { $job: 'tasklogs', $__range: '1h', $__rate_interval: '5m' };
const SETTINGS = { task: { fileLimit: '4MiB', retainSize: '1MiB' }, http: { listen: 0 } };
const POSITIVE = expect.toSatisfy((value: number) => value > 0);
const FRACTION = expect.toSatisfy((value: number) => value > 0 && value < 1);

/** What each panel shows, by the values of the labels that it displays. */
const EXPECTED = {
  Enforcing: { '': 1 },
  'Only reporting': { '': 1 },
  Silent: { '': 1 },
  Stalled: { '': 1 },
  'Under pressure': { '': 1 },
  Killed: { '': expect.toSatisfy((value: number) => Math.round(value) === 1) },
  'Fullest nodes': { enforcing: FRACTION, rehearsing: FRACTION },
  'Most logs': { enforcing: POSITIVE, rehearsing: POSITIVE },
  'Most kills': { enforcing: 1 },
  'Kills a minute': { done: POSITIVE, rehearsed: POSITIVE },
  'Evictions a minute': { done: POSITIVE, rehearsed: 0 },
  'Space freed': expect.objectContaining({ evict: POSITIVE }),
  'Stalled disks': { '/data/3 stalled': 1 },
  'Silent agents': { silent: 0 },
  'No clean pass for 15 minutes': { stalled: POSITIVE },
};

/** Stands for an agent whose disk hung an hour ago. */
async function stalledAgent(): Promise<string> {
  const metrics = [
    'tasklogs_disk_stalled{disk="/data/3"} 1',
    'tasklogs_pressure 1',
    `tasklogs_last_good_pass_timestamp_seconds ${(Date.now() - HOUR) / 1000}`,
  ];
  const server = http.createServer((_, response) => {
    response.setHeader('content-type', 'text/plain; version=0.0.4').end(`${metrics.join('\n')}\n`);
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void server.close());
  return `127.0.0.1:${(server.address() as AddressInfo).port}`;
}

async function startPrometheus(box: Sandbox, nodes: Record<string, string>) {
  const address = `127.0.0.1:${await freePort()}`;
  const targets = Object.entries(nodes).map(([instance, target]) => ({ targets: [target], labels: { instance } }));
  const scrape = { job_name: 'tasklogs', scrape_interval: '1s', static_configs: targets };
  box.write('..', { 'prometheus.yml': JSON.stringify({ scrape_configs: [scrape] }) });
  const args = ['--config.file=prometheus.yml', '--storage.tsdb.path=tsdb', `--web.listen-address=${address}`];
  box.spawn('prometheus', args, { stdio: 'ignore' });
  return async (expression: string) => {
    const query = expression.replace(/\$\w+/g, (name) => VARIABLES[name]);
    const response = await fetch(`http://${address}/api/v1/query?${new URLSearchParams({ query })}`);
    const { data, error } = await response.json();
    expect(error, query).toBeUndefined();
    const nameOf = ({ disk, instance, mode, step }) => [disk, instance, mode, step].filter(Boolean).join(' ');
    return Object.fromEntries(data.result.map(({ metric, value }) => [nameOf(metric), Number(value[1])]));
  };
}

test('each panel shows what happened in the fleet', async () => {
  const enforcing = sandbox({ ...SETTINGS, node: { cumulativeLimit: '64MiB' } });
  const rehearsing = sandbox(SETTINGS);
  const agents = [await enforcing.daemon(), await rehearsing.daemon(['--dry-run'])];
  const query = await startPrometheus(enforcing, {
    enforcing: new URL(agents[0].address).host,
    rehearsing: new URL(agents[1].address).host,
    stalled: await stalledAgent(),
    silent: `127.0.0.1:${await freePort()}`,
  });
  const patiently = { timeout: 90_000, interval: 250 };
  const [, variableMetric] = /^label_values\((\w+), job\)$/.exec(dashboard.templating.list[1].query);
  // A counter must be seen before it rises.
  await vi.waitFor(async () => expect(await query(variableMetric)).toEqual({ enforcing: 0, rehearsing: 0 }), patiently);

  for (const box of [enforcing, rehearsing]) {
    box.shell('flood', 'exec >stdout; yes | head -c 8M; exec sleep 600');
  }
  for (let task = 0; task < 80; task++) {
    enforcing.write(`old-${task}`, { stdout: Buffer.alloc(MiB, 'x\n') }, 2 * HOUR);
  }
  await until(() => agents[0].events('logs.evicted').length > 0);

  expect(dashboard.panels.map(({ title }) => title)).toEqual(Object.keys(EXPECTED));
  for (const { title, targets } of dashboard.panels) {
    expect(targets, title).toHaveLength(1);
    await vi.waitFor(async () => expect(await query(targets[0].expr), title).toEqual(EXPECTED[title]), patiently);
  }
});

test('the agent has every metric that the dashboard and the rules name', async () => {
  const agent = await sandbox(SETTINGS).daemon();
  const response = await fetch(`http://${new URL(agent.address).host}/metrics`);
  const offered = [...(await response.text()).matchAll(/^# TYPE (\w+)/gm)].map(([, name]) => name);
  const named = `${read('tasklogs.dashboard.json')}${read('tasklogs.rules.yml')}`.match(/tasklogs_\w+/g);
  expect([...new Set(named)].filter((name) => !offered.includes(name))).toEqual([]);
});
