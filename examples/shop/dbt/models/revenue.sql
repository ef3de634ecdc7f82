select ordered_on as day, region, sum(amount) as total
from {{ source('gate', 'orders') }}
group by day, region
