import { expect, test } from 'vitest';
import { DAY, jsonLines, type Sandbox, sandbox } from '../support/sandbox.js';
import { property, xml } from './sites.js';

const findings = (box: Sandbox, check: string, args = '') =>
  jsonLines(box.cli(`doctor --json${args}`).stdout).filter((finding) => finding.check === check);

test('a configuration none of whose roots exists is an error; one that has some is not', () => {
  const box = sandbox({ roots: [{ path: 'typo' }, { path: 'work', layout: 'spark' }] });
  expect(box.cli('doctor')).toMatchObject({ status: 1, stdout: expect.stringContaining('none of the roots exists') });
  box.write('../work');
  expect(box.cli('doctor').status).toBe(0);
});

test('doctor names the old holds of YARN, and the key that makes more', () => {
  const box = sandbox({ layout: 'yarn', root: { localDirs: ['local'] } });
  const [left, running, recent, logless] = [1, 2, 3, 4].map((n) => `application_1700000000000_000${n}`);
  const container = 'container_1700000000000_0002_01_000001';
  for (const application of [left, running, recent]) {
    box.write(`${application}/${container}`, { stderr: 'x' });
  }
  for (const application of [left, running, logless]) {
    box.write(`../local/usercache/u/appcache/${application}`, {}, 3 * DAY);
  }
  box.write(`../local/usercache/u/appcache/${recent}`);
  box.write(`../local/nmPrivate/${running}`, { [`${container}/${container}.pid`]: `${process.pid}\n` }, 3 * DAY);
  box.write('../conf', { 'yarn-site.xml': xml(property('yarn.nodemanager.delete.debug-delay-sec', '86400')) });
  expect(findings(box, 'holds', ' --hadoop-conf conf').map(({ message }) => message)).toEqual([
    expect.stringMatching(`${left} are held.* 3d`),
    expect.stringMatching(/delete.debug-delay-sec.* 1d/),
  ]);
});

test.for([
  ['{job}/{task}', { 'j/t/stdout': '', README: '' }, []],
  ['{job}/{task}', { '.hidden': '' }, []],
  ['run-{task}', { 'task-1/stdout': '' }, ['matches nothing in .*, which holds task-1']],
  ['{job}/slurm-{task}.out', { 'j/slurm-1.out': '' }, ['matches only files']],
] as const)('the pattern %s over %j has the warnings %j', ([pattern, tree, expected]) => {
  const box = sandbox({ root: { pattern } });
  box.write('.', tree);
  expect(findings(box, 'pattern').map(({ message }) => message)).toEqual(
    expected.map((one) => expect.stringMatching(one)),
  );
});
