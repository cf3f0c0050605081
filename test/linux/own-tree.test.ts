import fs from 'node:fs';
import { expect, onTestFinished, test, vi } from 'vitest';
import { endOwnTree } from '../../agent/linux/own-tree.js';
import { isAlive, sandbox, until } from '../support/sandbox.js';

test('a tree ends with its orphans, and with children in other sessions', async () => {
  const box = sandbox();
  const child = box.shell('t', `(sleep 60 &); setsid sh -c 'echo $$ >pid; exec sleep 60' & wait`);
  const detached = await box.pidIn('t/pid');
  await endOwnTree(child, 'SIGKILL');
  await until(() => box.processes().length === 0);
  expect(isAlive(detached)).toBe(false);
});

// vitest fails the run on an uncaught error, which in the daemon would be a crash.
test.for([
  ['is missing', undefined],
  ['cannot be started', '#!/no/such/interpreter\n'],
  ['prints nothing', '#!/bin/sh\n'],
  ['cannot be started a second time', '#!/bin/sh\n/bin/rm "$0"; echo "$5"\n'],
])('the process group ends though ps %s', async ([, ps]) => {
  const box = sandbox();
  const child = box.shell('t', 'sleep 60 & echo $! >pid; wait');
  const inGroup = await box.pidIn('t/pid');
  const bin = box.write('../bin');
  if (ps) {
    fs.writeFileSync(`${bin}/ps`, ps, { mode: 0o755 });
  }
  onTestFinished(() => void vi.unstubAllEnvs());
  vi.stubEnv('PATH', bin);
  await endOwnTree(child, 'SIGKILL');
  await until(() => child.signalCode && !isAlive(inGroup));
  expect(child.signalCode).toBe('SIGKILL');
});

test('a shell dies of the signal, and does not end well because its children died first', async () => {
  const box = sandbox();
  const child = box.shell('t', 'sleep 60 & echo $! >pid; wait');
  const first = await box.pidIn('t/pid');
  // This ps draws out the moment between the child's signal and the shell's.
  fs.writeFileSync(`${box.write('../bin')}/ps`, `#!/bin/sh\nkill ${first}; /bin/sleep 0.2; exit 1\n`, { mode: 0o755 });
  onTestFinished(() => void vi.unstubAllEnvs());
  vi.stubEnv('PATH', `${box.dir}/bin`);
  await endOwnTree(child, 'SIGTERM');
  await until(() => child.exitCode !== null || child.signalCode);
  expect(child.signalCode).toBe('SIGTERM');
});
