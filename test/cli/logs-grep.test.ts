import fs from 'node:fs';
import { expect, test } from 'vitest';
import { lines, sandbox, until } from '../support/sandbox.js';

test('--grep prints the lines that hold a text, and exits as grep does', () => {
  const box = sandbox();
  box.write('t', { stdout: `${lines(30_000)}an \x1b[31mError\x1b[0m: a.b\n${lines(5)}error: last` });
  expect(box.cli(['logs', 't', '--grep', 'Error: a.b']).stdout).toBe('an \x1b[31mError\x1b[0m: a.b\n');
  expect(box.cli('logs t --grep ERROR -i --tail 3').stdout).toBe('error: last\n');
  expect(box.cli('logs t --grep line').stdout).toBe(lines(30_000) + lines(5));
  expect(box.cli('logs t --grep l.ne')).toMatchObject({ status: 1, stdout: '', stderr: '' });
  expect(box.cli(['logs', 't', '--grep', ''])).toMatchObject({
    status: 2,
    stderr: expect.stringContaining('1 to 256'),
  });
});

test('--grep --follow finds a line that is written in two parts', async () => {
  const box = sandbox();
  box.shell('t', "mkfifo ../../go; exec >stdout; printf 'needle 1\\nnee'; read -r <../../go; printf 'dle 2\\nhay\\n'");
  await box.grownTo('t/stdout', 12);
  const run = box.launch(['logs', 't', '--follow', '--grep', 'needle']);
  await until(() => run.stdout);
  fs.writeFileSync(`${box.dir}/go`, '\n');
  expect(await run.exit).toBe(0);
  expect(run.stdout).toBe('needle 1\nneedle 2\n');
});
