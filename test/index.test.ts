import { expect, test } from 'vitest';
import { DAY, sandbox } from './support/sandbox.js';

test('the package exports the monitor, the loader and the event types', async () => {
  const { TaskLogsMonitor, loadConfig, EVENT_TYPES } = await import('../dist/index.js');
  const box = sandbox();
  box.write('old', { stdout: 'x' }, 2 * DAY);
  const events = [];
  const monitor = new TaskLogsMonitor(loadConfig(box.file), { onEvent: (event) => events.push(event) });
  await monitor.runPass();
  await monitor.close();
  expect([events, box.list(), EVENT_TYPES]).toMatchObject([
    [{ type: 'logs.retired' }],
    [],
    expect.arrayContaining(['logs.retired']),
  ]);
});
