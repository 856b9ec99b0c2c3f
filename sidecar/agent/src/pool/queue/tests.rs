use signalbox_protocol::understand::Priority::{self, High, Low, Normal, Urgent};

use super::{Departure, Queue};

fn serve(queue: &mut Queue<Priority>) -> Priority {
    let next = *queue.in_serving_order().next().unwrap();
    queue
        .remove(|waiting| *waiting == next, Departure::Served)
        .unwrap()
}

fn serve_and_requeue(queue: &mut Queue<Priority>) -> Priority {
    let served = serve(queue);
    queue.push(served, served, usize::MAX);
    served
}

#[test]
fn every_priority_gets_its_share_while_all_wait() {
    let mut queue = Queue::default();
    for priority in [Low, Normal, High, Urgent].repeat(2) {
        queue.push(priority, priority, usize::MAX);
    }
    let served: Vec<_> = (0..8_738).map(|_| serve_and_requeue(&mut queue)).collect();
    let count = |priority| served.iter().filter(|served| **served == priority).count();
    assert_eq!([Low, Normal, High, Urgent].map(count), [2, 32, 512, 8_192]);
}

#[test]
fn an_urgent_request_goes_first_however_long_others_have_been_served() {
    let mut queue = Queue::default();
    for round in 0..200 {
        queue.push(Normal, Normal, usize::MAX);
        queue.push(Normal, Normal, usize::MAX);
        if round % 7 == 0 {
            queue.push(Urgent, Urgent, usize::MAX);
        }
        assert_eq!(
            serve(&mut queue),
            if round % 7 == 0 { Urgent } else { Normal }
        );
    }
}

#[test]
fn low_priority_is_shed_first_but_keeps_some_places() {
    let mut queue = Queue::default();
    for _ in 0..32 {
        assert_eq!(queue.push(Low, Low, 32), None);
    }
    let shed: Vec<_> = (0..40)
        .filter_map(|_| queue.push(Urgent, Urgent, 32))
        .collect();
    assert_eq!(shed, [[Low].repeat(30), [Urgent].repeat(10)].concat());
    assert_eq!(queue.len(), 32);
}
