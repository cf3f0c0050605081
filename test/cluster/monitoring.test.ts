import path from 'node:path';
import { expect, test } from 'vitest';
import { sandbox } from '../support/sandbox.js';
import { answered, loopbackAddresses, start } from './programs.js';

test('Prometheus scrapes the agent and loads its rules, and Alertmanager receives a kill', async () => {
  const { prometheus, alertmanager } = await loopbackAddresses('prometheus', 'alertmanager');
  const hook = { webhook: `http://${alertmanager}/api/v2/alerts`, format: 'alertmanager' };
  const box = sandbox({ task: { fileLimit: '8MiB' }, http: { listen: 0 }, hooks: [hook] });
  const daemon = await box.daemon();
  const scrape = {
    job_name: 'tasklogs',
    scrape_interval: '1s',
    static_configs: [{ targets: [new URL(daemon.address).host] }],
  };
  box.write('..', {
    'prometheus.yml': JSON.stringify({
      scrape_configs: [scrape],
      rule_files: [path.resolve('scripts/tasklogs.rules.yml')],
    }),
    'alertmanager.yml': JSON.stringify({ route: { receiver: 'nobody' }, receivers: [{ name: 'nobody' }] }),
  });
  start(box, 'prometheus', [
    '--config.file=prometheus.yml',
    '--storage.tsdb.path=tsdb',
    `--web.listen-address=${prometheus}`,
  ]);
  start(box, 'prometheus-alertmanager', [
    '--config.file=alertmanager.yml',
    '--storage.path=alerts',
    '--cluster.listen-address=',
    `--web.listen-address=${alertmanager}`,
  ]);

  box.shell('flood', 'exec >stdout; yes; exec sleep 60');
  const { id } = await daemon.event('task.killed');
  const alerts = await answered(
    `http://${alertmanager}/api/v2/alerts`,
    (text) => text.includes(id) && JSON.parse(text),
  );
  expect(alerts).toMatchObject([
    { labels: { alertname: 'TasklogsTaskKilled', task: 'flood' }, status: { state: 'active' } },
  ]);
  await answered(`http://${prometheus}/api/v1/query?query=tasklogs_kills_total`, (text) => text.includes(',"1"]'));
  await answered(`http://${prometheus}/api/v1/rules`, (text) => text.includes('TasklogsDiskUnderFloor'));
});
