/** State that cannot be read may have said that a log is to be kept. */
import fs from 'node:fs';
import { expect, test } from 'vitest';
import { HOUR, lines, sandbox, typesOf } from '../support/sandbox.js';

test.for([
  ['holds', (dir: string) => fs.writeFileSync(`${dir}/controls.json`, '{"holds":{"/'), 'controls.json'],
  ['records', (dir: string) => fs.mkdirSync(`${dir}/tasks.jsonl`), 'tasks.jsonl'],
] as const)('while the %s cannot be read, nothing is cut or retired, and that is said', async ([, damage, file]) => {
  const box = sandbox({ task: { retainSize: 100 } });
  const stateDir = box.write('../.tasklogs');
  box.write('expired', { stdout: 'x' }, 48 * HOUR);
  box.write('long', { stdout: lines(100) }, HOUR);
  damage(stateDir);
  const monitor = box.monitor();
  await monitor.runPass();
  await monitor.runPass();
  expect(box.events).toMatchObject([{ type: 'agent.error', reason: expect.stringContaining('counts as held') }]);

  fs.rmSync(`${stateDir}/${file}`, { recursive: true });
  await monitor.runPass();
  expect(typesOf(box.events)).toEqual(['agent.error', 'logs.retired', 'logs.truncated']);
});
