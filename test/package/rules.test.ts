/** Each alerting rule, evaluated by promtool on a node that has its fault, and on one that has none. */
import { spawnSync } from 'node:child_process';
import fs from 'node:fs';
import { expect, test } from 'vitest';
import { sandbox } from '../support/sandbox.js';
import { PROJECT } from './build.js';

const RULES = `${PROJECT}/scripts/tasklogs.rules.yml`;
const NINE_DAYS_IN_MINUTES = 9 * 24 * 60;

/** Each metric's first value, and how much it rises in a minute. */
const HEALTHY = {
  up: '1+0',
  tasklogs_disk_stalled: '0+0',
  tasklogs_last_good_pass_timestamp_seconds: '0+60',
  tasklogs_disk_free_bytes: '9+0',
  tasklogs_disk_floor_bytes: '5+0',
  tasklogs_disk_free_inodes: '9+0',
  tasklogs_disk_floor_inodes: '5+0',
  tasklogs_usage_bytes: '1+0',
  tasklogs_cumulative_limit_bytes: '5+0',
  tasklogs_kills_total: '0+1',
  tasklogs_dropped_lines_total: '3+0',
  tasklogs_hook_failures_total: '3+0',
  tasklogs_dry_run: '0+0',
};

const FAULTS = [
  ['TasklogsDown', { up: '0+0' }],
  ['TasklogsNotScraped', { up: '_' }],
  ['TasklogsDiskStalled', { tasklogs_disk_stalled: '1+0' }],
  ['TasklogsPassesFailing', { tasklogs_last_good_pass_timestamp_seconds: '0+0' }],
  ['TasklogsDiskUnderFloor', { tasklogs_disk_free_bytes: '4+0' }],
  ['TasklogsDiskUnderFloor', { tasklogs_disk_free_inodes: '4+0' }],
  ['TasklogsOverCumulativeLimit', { tasklogs_usage_bytes: '6+0' }],
  ['TasklogsManyKills', { tasklogs_kills_total: '0+2' }],
  ['TasklogsAlertsLost', { tasklogs_dropped_lines_total: '0+1' }],
  ['TasklogsAlertsLost', { tasklogs_hook_failures_total: '0+1' }],
  ['TasklogsOnlyReporting', { tasklogs_dry_run: '1+0' }],
] as const;

function expectFiring(alerts: string[], metrics: Record<string, string>, minutes: number): void {
  const box = sandbox();
  const series = Object.entries(metrics).map(([name, values]) => ({
    series: `${name}{job="tasklogs",instance="w1"}`,
    values: `${values}x${minutes}`,
  }));
  const firing = {
    expr: 'count by (alertname) (ALERTS{alertstate="firing"})',
    eval_time: `${minutes}m`,
    exp_samples: alerts.map((alert) => ({ labels: `{alertname="${alert}"}`, value: 1 })),
  };
  const tests = [{ interval: '1m', input_series: series, promql_expr_test: [firing] }];
  box.write('..', { 'test.yml': JSON.stringify({ rule_files: [RULES], evaluation_interval: '5m', tests }) });
  const { stdout, stderr } = spawnSync('promtool', ['test', 'rules', `${box.dir}/test.yml`], { encoding: 'utf8' });
  expect(stdout + stderr).toContain('SUCCESS');
}

test('a healthy node raises no alert', () => {
  expectFiring([], HEALTHY, NINE_DAYS_IN_MINUTES);
});

test.for(FAULTS)('%s alone fires for %o', ([alert, fault]) => {
  const minutes = alert === 'TasklogsOnlyReporting' ? NINE_DAYS_IN_MINUTES : 60;
  expectFiring([alert], { ...HEALTHY, ...fault }, minutes);
});

test('every rule has a fault here', () => {
  const alerts = fs.readFileSync(RULES, 'utf8').match(/(?<=- alert: )\w+/g);
  expect(new Set(FAULTS.map(([alert]) => alert))).toEqual(new Set(alerts));
});
