import { expect, test } from 'vitest';
import { SlurmConf } from '../../agent/config/slurm-conf.js';
import { sandbox } from '../support/sandbox.js';

function slurm(text: string) {
  const box = sandbox();
  box.write('..', { 'slurm.conf': text, 'more/c.conf': 'ProctrackType=proctrack/pgid\n' });
  return new SlurmConf(box.dir);
}

test.for([
  'ClusterName=c\r\n#ProctrackType=no\r\nproctracktype = proctrack/pgid # ProctrackType=no\r\n',
  'ClusterName=c ProctrackType=\\\n"proctrack/pgid"',
  'ClusterName=c\nInclude more/%c.conf',
  'ClusterName=c\ninclude more/*.conf',
])('%j is read', (text) => {
  expect(slurm(text).trackingProblem()).toContain('is proctrack/pgid,');
});

test('jobs have cgroups by default', () => {
  expect(slurm('ClusterName=c').trackingProblem()).toBeUndefined();
});

test.for([
  ['CgroupPlugin=cgroup/v1', "not Slurm's slurm.conf"],
  ['ClusterName=c\nInclude slurm.conf', 'circle'],
  ['ClusterName=c\nInclude none.conf', 'none.conf: ENOENT'],
])('%j is refused', ([text, message]) => {
  expect(() => slurm(text)).toThrow(message);
});
